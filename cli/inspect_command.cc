#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "framework/base/escape.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "nlohmann/json.hpp"
#include "ops/import/import.h"
#include "ops/models/open_model.h"

namespace regatta::cli {
namespace {

// Prints the tensors under `heading`, and returns them as JSON.
Json ListTensors(std::string_view heading,
                 const std::vector<ModelTensor>& tensors) {
  Table rows;
  Json list = Json::array();
  for (const auto& [name, unused_var, type] : tensors) {
    rows.push_back({name, type.ToString()});
    list.push_back(
        {{"name", name},
         {"dtype", DataTypeName(type.dtype)},
         {"shape", std::vector(type.shape.begin(), type.shape.end())}});
  }
  Print(absl::StrCat("\n", heading, "\n", FormatTable(rows)));
  return list;
}

// Prints a line about it, too.
Json DescribeLanguage(const Model& model) {
  const Language& language = *model.language;
  std::set<std::string_view> dtypes;
  for (const auto& [name, dtype] : model.stored_dtypes) {
    dtypes.insert(DataTypeName(dtype));
  }
  Print(absl::StrCat(language.architecture, ": a vocabulary of ",
                     language.vocabulary, ", ",
                     Count(language.max_positions, "position"), ", stored in ",
                     absl::StrJoin(dtypes, " and "), "\n"));
  return {{"architecture", language.architecture},
          {"vocabulary", language.vocabulary},
          {"max_positions", language.max_positions},
          {"end_tokens", language.end_tokens},
          {"stored_dtypes", dtypes}};
}

absl::Status Inspect(const std::string& path, Options& /*options*/) {
  REGATTA_ASSIGN_OR_RETURN(const Model model, models::OpenModel(path));
  const bool has_weights = !model.weights_path.empty();
  if (has_weights) REGATTA_RETURN_IF_ERROR(MapWeights(model).status());

  const int64_t op_count = model.program.CountOps();
  int64_t parameter_bytes = 0;
  for (const ModelTensor& parameter : model.parameters) {
    parameter_bytes += parameter.type.byte_size();
  }
  Print(absl::StrCat(
      EscapeControls(model.program_path), ": ", Count(op_count, "op"), ", ",
      Count(std::ssize(model.parameters), "weight"), " of ",
      FormatBytes(parameter_bytes),
      has_weights || model.parameters.empty() ? "" : " (not found)", "\n"));

  Json report;
  if (model.language) report["language"] = DescribeLanguage(model);
  report["inputs"] = ListTensors("Inputs", model.inputs);
  if (model.language) {
    report["optional_inputs"] =
        ListTensors("Optional inputs", model.optional_inputs);
  }
  report["outputs"] = ListTensors("Outputs", model.outputs);
  report["parameters"] = ListTensors("Weights", model.parameters);
  report["op_count"] = op_count;
  report["parameter_bytes"] = parameter_bytes;

  const auto unsupported = ops::UnsupportedOps(model);
  Table rows;
  report["unsupported_ops"] = Json::array();
  for (const auto& [type, count] : unsupported) {
    rows.push_back({type, absl::StrCat(count)});
    report["unsupported_ops"].push_back(type);
  }
  report["unsupported_op_counts"] = unsupported;
  Print(rows.empty() ? "\nAll its ops are supported.\n"
                     : absl::StrCat("\nUnsupported ops\n", FormatTable(rows)));
  PrintJson(report);
  return absl::OkStatus();
}

}  // namespace

Command InspectCommand() {
  return {
      .name = "inspect",
      .operand = "MODEL",
      .summary = "List a model's inputs, outputs, weights and unsupported ops",
      .example = "examples/tiny_gpt",
      .caller = kInspectCommand,
      .run = Inspect};
}

}  // namespace regatta::cli
