#include "runtime/checkpoint/export.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_parts.h"
#include "framework/io/save_weights.h"
#include "framework/io/weight_info.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

absl::Status CheckPaths(const Model& model, const Export& target,
                        const std::string& other_program) {
  const auto refuse = [](const std::string& path, std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrCat(path, " ", cause));
  };
  std::error_code error;
  for (const std::string& path : {target.program_path, target.weights_path}) {
    if (fs::equivalent(path, model.program_path, error) ||
        fs::equivalent(path, model.weights_path, error)) {
      return refuse(path, "belongs to the model that is being trained");
    }
    if (fs::is_directory(path, error)) return FileError(path, EISDIR);
  }
  if (fs::exists(other_program, error)) {
    return refuse(other_program,
                  "is another program, which would lose its weights");
  }
  return absl::OkStatus();
}

absl::Status MakeFolderFor(const std::string& prefix) {
  std::error_code error;
  const fs::path folder = fs::absolute(prefix, error).parent_path();
  if (!error) fs::create_directories(folder, error);
  if (error)
    return FileError(folder, error.value() == EEXIST ? ENOTDIR : error.value());
  if (access(folder.c_str(), W_OK) != 0) return FileError(folder, errno);
  return absl::OkStatus();
}

bool Holds(const std::string& path, std::string_view contents) {
  return ReadFileStart(path, contents.size() + 1) == contents;
}

FileToWrite FileOf(const std::string& path, std::string_view contents) {
  return {path, [contents](AppendBytes append) { return append(contents); }};
}

}  // namespace

absl::StatusOr<Export> PrepareExport(const Model& model,
                                     std::string_view contents,
                                     const std::string& prefix,
                                     absl::Span<const std::string> outputs) {
  if (!fs::path(prefix).has_filename()) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", prefix, "' needs a name for the files, as in '",
                     prefix, "model'"));
  }
  const bool is_pir = model.format == ModelFormat::kPir;
  Export target{prefix + (is_pir ? ".json" : ".pdmodel"),
                prefix + ".pdiparams"};
  REGATTA_RETURN_IF_ERROR(
      CheckPaths(model, target, prefix + (is_pir ? ".pdmodel" : ".json")));
  if (outputs.empty()) {
    target.program = {std::string(contents), model.parameters};
  } else {
    REGATTA_ASSIGN_OR_RETURN(target.program,
                             PruneProgram(model, contents, outputs));
  }
  if (!is_pir) {
    target.info_path = target.weights_path + ".info";
    // Paddle would run any other pickle, or refuse one that lacks a weight.
    target.info = ReadWeightInfo(model).value_or(WeightInfo()).contents;
  }
  REGATTA_RETURN_IF_ERROR(MakeFolderFor(prefix));
  return target;
}

absl::Status WriteExport(
    const Export& target,
    absl::FunctionRef<absl::StatusOr<Tensor>(const std::string&)> weight) {
  const ProgramFile& program = target.program;
  const auto weights = [&](AppendBytes append) {
    return AppendWeights(program.parameters, weight, append);
  };
  std::vector<FileToWrite> files = {{target.weights_path, weights}};
  if (!target.info.empty() && !Holds(target.info_path, target.info)) {
    files.push_back(FileOf(target.info_path, target.info));
  }
  // Over an export of the same program, one rename does it all.
  if (files.size() > 1 || !Holds(target.program_path, program.contents)) {
    files.push_back(FileOf(target.program_path, program.contents));
  }
  REGATTA_RETURN_IF_ERROR(WriteFilesTogether(files));
  std::error_code error;
  if (target.info.empty() && !target.info_path.empty()) {
    fs::remove(target.info_path, error);
  }
  return error ? FileError(target.info_path, error.value()) : absl::OkStatus();
}

}  // namespace regatta
