#include "runtime/session/trained_export.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/model_files.h"
#include "framework/io/peft_adapter.h"
#include "framework/io/write_folder.h"
#include "runtime/session/trainer.h"

namespace regatta {
namespace {

absl::StatusOr<Export> PrepareProgram(const Trainer& trainer,
                                      const ExportRequest& request) {
  if (request.dtype) {
    return absl::InvalidArgumentError(
        "a saved program's weights have the dtypes that it declares");
  }
  if (request.program.empty()) {
    return trainer.PrepareExport(request.path, request.outputs);
  }
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(request.program));
  REGATTA_ASSIGN_OR_RETURN(const auto file,
                           MappedFile::Open(model.program_path));
  return PrepareExport(model, file->bytes(), request.path, request.outputs);
}

absl::StatusOr<FolderExport> PrepareAdapter(const Trainer& trainer,
                                            const ExportRequest& request) {
  const ops::LoraOptions& lora = trainer.options().plan.loss.lora;
  const SegmentPlan& planned = trainer.planned();
  if (planned.lora_targets.empty()) {
    return absl::InvalidArgumentError("an adapter needs LoRA, as in --lora=8");
  }
  const auto& trained = planned.step.module().trainable;
  PeftAdapter adapter{
      .rank = lora.rank,
      .alpha = lora.alpha.value_or(static_cast<double>(lora.rank)),
      .dropout = lora.dropout.value_or(0),
      .whole = {trained.begin(), trained.end()}};
  bool is_in_by_out = false;
  for (const ops::LoraTarget& target : planned.lora_targets) {
    adapter.targets.insert(target.weight);
    adapter.whole.erase(target.a);
    adapter.whole.erase(target.b);
    is_in_by_out |= target.is_in_by_out;
  }
  return PrepareAdapterFolder(
      DescribeAdapter(adapter, is_in_by_out, trainer.model(),
                      trainer.parameters()),
      request.path, request.dtype);
}

// Whether replacing `export_path` would take `folder`, or a file that it links
// to.
bool WouldLose(const std::string& folder, const std::string& export_path) {
  const auto is_within = [&](const std::string& path) {
    return IsWithin(path, export_path);
  };
  return is_within(folder) || std::ranges::any_of(ListFiles(folder), is_within);
}

// An earlier export may be what this run started from, and needs to resume.
absl::Status CheckFolderRequest(const Trainer& trainer,
                                const ExportRequest& request) {
  if (request.path.empty()) {
    return absl::InvalidArgumentError("an export needs the path of a folder");
  }
  if (request.dtype && WidenedType(*request.dtype) != DataType::kFloat32) {
    return absl::InvalidArgumentError(
        "an export's dtype must be float32, bfloat16 or float16");
  }
  if (!request.outputs.empty()) {
    return absl::InvalidArgumentError(
        "only a saved program has outputs to choose from");
  }
  std::error_code error;
  const std::string model_folder =
      std::filesystem::absolute(trainer.model().program_path, error)
          .parent_path();
  const TrainerOptions& options = trainer.options();
  const std::pair<std::string, const char*> needed[] = {
      {model_folder, "the model that is being trained"},
      {options.plan.loss.lora.adapter, "the adapter that training starts from"},
      {options.checkpoint.folder, "the checkpoints"}};
  for (const auto& [folder, contents] : needed) {
    if (folder.empty() || !WouldLose(folder, request.path)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        request.path, " holds ", contents, "; name a new or empty folder"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TrainedExport> TrainedExport::Prepare(
    const Trainer& trainer, const ExportRequest& request) {
  if (!request.is_adapter && !trainer.model().language) {
    REGATTA_ASSIGN_OR_RETURN(Export program, PrepareProgram(trainer, request));
    return TrainedExport(std::move(program));
  }
  REGATTA_RETURN_IF_ERROR(CheckFolderRequest(trainer, request));
  REGATTA_ASSIGN_OR_RETURN(
      FolderExport folder,
      request.is_adapter
          ? PrepareAdapter(trainer, request)
          : PrepareModelFolder(trainer.model(), trainer.MergedParameters(),
                               trainer.program_contents(), request.path,
                               request.dtype));
  return TrainedExport(std::move(folder));
}

absl::Status TrainedExport::Write(Trainer& trainer) const {
  if (const Export* program = std::get_if<Export>(&target_)) {
    return trainer.WriteExport(*program);
  }
  return WriteFolderExport(
      std::get<FolderExport>(target_),
      [&](const std::string& name) { return trainer.WeightToExport(name); });
}

std::string TrainedExport::Describe() const {
  if (const Export* program = std::get_if<Export>(&target_)) {
    return absl::StrCat(program->program_path, " and ", program->weights_path);
  }
  return std::get<FolderExport>(target_).path;
}

}  // namespace regatta
