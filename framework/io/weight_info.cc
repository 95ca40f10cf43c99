#include "framework/io/weight_info.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_kind.h"
#include "framework/io/pickle.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::string> FindInfo(const Model& model) {
  constexpr char kSuffix[] = ".pdiparams.info";
  fs::path prefix = fs::path(model.program_path).replace_extension();
  const std::string usual = prefix.string() + kSuffix;
  // The programs of a Layer's other methods, PREFIX.METHOD.pdmodel, share the
  // file of its `forward`.
  const std::string shared = prefix.replace_extension().string() + kSuffix;
  for (const std::string& path :
       {model.weights_path + ".info", usual, shared}) {
    std::error_code error;
    if (path != ".info" && fs::is_regular_file(path, error)) return path;
  }
  return absl::NotFoundError(absl::StrCat("there is no ", usual));
}

absl::StatusOr<std::set<std::string>> Trainable(const Model& model,
                                                std::string_view bytes) {
  if (!bytes.starts_with('\x80')) {
    return WrongKindError(GuessFileKind(bytes), "a pickle");
  }
  REGATTA_ASSIGN_OR_RETURN(PickledFlags weights, ParsePickledFlags(bytes));
  std::set<std::string> trainable;
  for (const ModelTensor& parameter : model.parameters) {
    if (!IsFloat(parameter.type.dtype)) continue;
    const auto found = weights.find(parameter.name);
    if (found == weights.end() || !found->second.contains("stop_gradient")) {
      return absl::InvalidArgumentError(
          absl::StrCat("it does not describe weight '", parameter.name,
                       "', so it may be another model's"));
    }
    // A buffer has no "trainable".
    if (found->second["trainable"] && !found->second["stop_gradient"]) {
      trainable.insert(parameter.name);
    }
  }
  return trainable;
}

}  // namespace

absl::StatusOr<WeightInfo> ReadWeightInfo(const Model& model) {
  if (model.format != ModelFormat::kProgramDesc) {
    return absl::NotFoundError("only a .pdmodel has a .pdiparams.info");
  }
  REGATTA_ASSIGN_OR_RETURN(const std::string path, FindInfo(model));
  absl::StatusOr<std::string> contents = ReadFile(path, kMaxPickleBytes);
  REGATTA_RETURN_IF_ERROR(Annotate(contents.status(), "a file cannot be read"));
  absl::StatusOr<std::set<std::string>> trainable = Trainable(model, *contents);
  REGATTA_RETURN_IF_ERROR(
      Annotate(trainable.status(), absl::StrCat(path, " cannot be used")));
  return WeightInfo{*std::move(trainable), *std::move(contents)};
}

}  // namespace regatta
