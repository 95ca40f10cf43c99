#include "framework/io/model.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_kind.h"
#include "framework/io/model_files.h"
#include "framework/io/pir_reader.h"
#include "framework/program_limits.h"
#include "framework/program_proto.h"

namespace regatta {
namespace {

// 64-bit FNV-1a. Of JSON it skips what an editor or Git may change.
std::string Fingerprint(std::string_view bytes, ModelFormat format) {
  const bool is_text = format == ModelFormat::kPir;
  if (is_text) bytes = absl::StripPrefix(bytes, "\xEF\xBB\xBF");
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) {
    if (is_text && (byte == '\r' || byte == '\n')) continue;
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  }
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

absl::StatusOr<ModelTensor> Describe(const BlockDesc& block, std::string name,
                                     const std::string& var_name) {
  const VarDesc* var = block.FindVar(var_name);
  if (var == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("var '", var_name, "' is not declared"));
  }
  REGATTA_ASSIGN_OR_RETURN(TensorType type, var->tensor_type());
  return ModelTensor{std::move(name), var_name, std::move(type)};
}

// The model's inputs or its outputs, from the ops that feed or fetch them.
absl::StatusOr<std::vector<ModelTensor>> ListPorts(const Model& model,
                                                   bool are_inputs) {
  const BlockDesc& block = model.program.block(0);
  const bool is_pir = model.format == ModelFormat::kPir;
  std::vector<std::pair<int64_t, ModelTensor>> by_column;
  for (const OpDesc& op : block.ops()) {
    const std::string_view type = absl::StripPrefix(op.type(), "pd_op.");
    const bool feeds = type == "feed" || (is_pir && type == "data");
    if (are_inputs ? !feeds : type != "fetch") continue;
    const std::vector<std::string> vars =
        are_inputs ? op.OutputArgumentNames() : op.InputArgumentNames();
    if (vars.size() != 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a ", op.type(), " op has ", vars.size(), " vars, not one"));
    }
    std::string name = vars[0];
    if (is_pir) {
      REGATTA_ASSIGN_OR_RETURN(name, op.Attr<std::string>("name"));
    }
    // PIR's inputs are in the order of their ops.
    int64_t column = 0;
    if (!is_pir || !are_inputs) {
      REGATTA_ASSIGN_OR_RETURN(column, op.Attr<int64_t>("col"));
    }
    REGATTA_ASSIGN_OR_RETURN(ModelTensor port,
                             Describe(block, std::move(name), vars[0]));
    by_column.emplace_back(column, std::move(port));
  }
  std::ranges::stable_sort(by_column, {},
                           [](const auto& entry) { return entry.first; });
  std::vector<ModelTensor> ports;
  for (auto& [column, port] : by_column) ports.push_back(std::move(port));
  return ports;
}

absl::Status CheckInputsDiffer(const std::vector<ModelTensor>& inputs) {
  absl::flat_hash_set<std::string_view> names;
  for (const ModelTensor& input : inputs) {
    if (!names.insert(input.name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("two inputs are named '", input.name, "'"));
    }
  }
  return absl::OkStatus();
}

// These are persistable, but Paddle does not save them.
bool HoldsRuntimeState(VarType type) {
  return type == VarType::kFeedMinibatch || type == VarType::kFetchList ||
         type == VarType::kRaw || type == VarType::kReader;
}

absl::StatusOr<std::vector<ModelTensor>> ListParameters(
    const BlockDesc& block) {
  // Sums over the weights, their gradients and their moments must not overflow.
  constexpr int64_t kMaxWeightBytes = int64_t{1} << 52;
  int64_t bytes = 0;
  std::vector<ModelTensor> parameters;
  for (const VarDesc& var : block.vars()) {
    if (!var.persistable() || HoldsRuntimeState(var.type())) continue;
    REGATTA_ASSIGN_OR_RETURN(TensorType type, var.tensor_type());
    REGATTA_RETURN_IF_ERROR(Annotate(
        CheckShape(type.shape), absl::StrCat("parameter '", var.name(), "'")));
    bytes += type.byte_size();
    if (bytes > kMaxWeightBytes) {
      return absl::InvalidArgumentError(
          "its weights take more than the limit of 2^52 bytes");
    }
    parameters.push_back({var.name(), var.name(), std::move(type)});
  }
  std::ranges::sort(parameters, {}, &ModelTensor::name);
  return parameters;
}

absl::Status CheckMayBeProgram(FileKind kind) {
  return kind == FileKind::kJson || kind == FileKind::kProgramDesc ||
                 kind == FileKind::kUnknown
             ? absl::OkStatus()
             : WrongKindError(kind, "a Paddle program");
}

absl::StatusOr<std::shared_ptr<const MappedFile>> MapProgram(
    const std::string& path) {
  constexpr size_t kSignatureBytes = 4096;
  auto file = MappedFile::Open(path, kMaxProgramBytes);
  if (file.ok()) return file;
  // What is too large is most often weights, and it helps more to say so.
  if (const std::string start = ReadFileStart(path, kSignatureBytes);
      !start.empty()) {
    REGATTA_RETURN_IF_ERROR(
        Annotate(CheckMayBeProgram(GuessFileKind(start)), path));
  }
  return file;
}

absl::Status ReadProgram(std::string_view bytes, Model& model) {
  const FileKind kind = GuessFileKind(bytes);
  REGATTA_RETURN_IF_ERROR(CheckMayBeProgram(kind));
  if (kind == FileKind::kJson) {
    model.format = ModelFormat::kPir;
    REGATTA_ASSIGN_OR_RETURN(model.program, ParsePirProgram(bytes));
  } else {
    REGATTA_ASSIGN_OR_RETURN(model.program, ParseProgram(bytes));
  }
  model.fingerprint = Fingerprint(bytes, model.format);
  REGATTA_ASSIGN_OR_RETURN(model.inputs, ListPorts(model, true));
  REGATTA_ASSIGN_OR_RETURN(model.outputs, ListPorts(model, false));
  REGATTA_ASSIGN_OR_RETURN(model.parameters,
                           ListParameters(model.program.block(0)));
  return CheckInputsDiffer(model.inputs);
}

std::string FindWeights(const Model& model) {
  std::string combined = FindCombinedWeights(model.program_path);
  if (!combined.empty()) return combined;
  std::string folder = FolderOf(model.program_path);
  for (const ModelTensor& parameter : model.parameters) {
    const auto path = TensorFilePath(folder, parameter.name);
    if (path.ok() && IsFile(*path)) return folder;
  }
  return "";
}

}  // namespace

absl::StatusOr<Model> LoadModel(const std::string& path) {
  Model model;
  REGATTA_ASSIGN_OR_RETURN(model.program_path, FindProgramFile(path));
  REGATTA_ASSIGN_OR_RETURN(const auto file, MapProgram(model.program_path));
  const absl::Status status = ReadProgram(file->bytes(), model);
  REGATTA_RETURN_IF_ERROR(file->CheckUnchanged());
  REGATTA_RETURN_IF_ERROR(Annotate(status, model.program_path));
  model.weights_path = FindWeights(model);
  return model;
}

absl::StatusOr<Model> ParseModel(std::string_view program) {
  Model model;
  REGATTA_RETURN_IF_ERROR(ReadProgram(program, model));
  return model;
}

}  // namespace regatta
