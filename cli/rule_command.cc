#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/spmd_rules/as_planned.h"
#include "auto_parallel/spmd_rules/rule_query.h"
#include "auto_parallel/strategy/op_strategy.h"
#include "cli/commands.h"
#include "cli/complete_options.h"
#include "cli/output.h"
#include "framework/base/status_macros.h"
#include "nlohmann/json.hpp"

namespace regatta::cli {
namespace {

using Tensors = std::vector<DistMetaTensor>;

// `inputs`, in the layouts that --strategy gives them.
absl::StatusOr<Tensors> SlicedByStrategy(std::string_view text, Tensors inputs,
                                         const ops::Signature& signature,
                                         const ProcessMesh& mesh) {
  REGATTA_ASSIGN_OR_RETURN(const Strategy strategy, ParseStrategy(text));
  REGATTA_ASSIGN_OR_RETURN(const Assignment assignment,
                           AssignStrategy(signature, strategy, mesh));
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i].initialized()) continue;
    const Layout layout = OperandLayout(signature, assignment, i);
    inputs[i] = {inputs[i].shape(), TensorDistAttr::FromLayout(layout, mesh)};
  }
  return inputs;
}

Json LayoutsOf(const Tensors& tensors) {
  Json layouts = Json::array();
  for (const DistMetaTensor& tensor : tensors) {
    layouts.push_back(LayoutTextOf(tensor));
  }
  return layouts;
}

void AddRows(std::string_view side, const Tensors& tensors,
             const Tensors& given, Table& table) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string layout = LayoutTextOf(tensors[i]);
    const std::string before =
        i < given.size() ? LayoutTextOf(given[i]) : layout;
    table.push_back(
        {absl::StrCat(side, " ", i),
         tensors[i].initialized() ? ShapeToString(tensors[i].shape()) : "",
         layout});
    if (before != layout) table.back().push_back(absl::StrCat("from ", before));
  }
}

void Report(const RuleAnswer& answer, const Tensors& given) {
  Table table;
  AddRows("input", answer.inputs, given, table);
  AddRows("output", answer.outputs, {}, table);
  const std::string factors = answer.info.signature.ToString();
  const std::string heading =
      answer.core_ops.empty()
          ? "Factors: " + factors
          : "Planned as: " + absl::StrJoin(answer.core_ops, ", ");
  Print(absl::StrCat(heading, "\n", FormatTable(table)));
  Json shapes = Json::array();
  for (const DistMetaTensor& output : answer.outputs) {
    shapes.push_back(
        std::vector<int64_t>(output.shape().begin(), output.shape().end()));
  }
  PrintJson({{"inputs", LayoutsOf(answer.inputs)},
             {"outputs", LayoutsOf(answer.outputs)},
             {"output_shapes", std::move(shapes)},
             {"factors", factors}});
}

absl::Status Run(const std::string& op, Options& options) {
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh mesh, RequiredMesh(options));
  REGATTA_RETURN_IF_ERROR(Require({
      {!options.rule.in.empty(),
       "rule needs the op's inputs, such as --in='36x48[y,_];48x8[_,_]'"},
      {options.out.empty() || options.rule.strategy.empty(),
       "give --out or --strategy, not both"},
  }));
  REGATTA_ASSIGN_OR_RETURN(const Tensors given,
                           OfFlag("--in", ParseTensors(options.rule.in, mesh)));
  REGATTA_ASSIGN_OR_RETURN(const ir::Attrs attrs,
                           OfFlag("--attrs", ParseAttrs(options.rule.attrs)));
  const bool is_forward = options.out.empty() && options.rule.strategy.empty();
  REGATTA_ASSIGN_OR_RETURN(RuleAnswer answer,
                           is_forward
                               ? AskAsPlanned(op, mesh, given, attrs)
                               : AskRule(op, mesh, given, options.out, attrs));
  if (!options.rule.strategy.empty()) {
    REGATTA_ASSIGN_OR_RETURN(
        const Tensors sliced,
        OfFlag("--strategy", SlicedByStrategy(options.rule.strategy, given,
                                              answer.info.signature, mesh)));
    REGATTA_ASSIGN_OR_RETURN(answer, AskRule(op, mesh, sliced, "", attrs));
  }
  Report(answer, is_forward ? given : Tensors());
  return absl::OkStatus();
}

}  // namespace

Command RuleCommand() {
  return {
      .name = "rule",
      .operand = "OP",
      .summary = "Show how one op is split, given its inputs or outputs",
      .example = "matmul --mesh=2x3 --in='36x48[x,y];48x8[_,_]'",
      .caller = kRuleCommand,
      .run = Run,
  };
}

}  // namespace regatta::cli
