#include <cerrno>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/complete_options.h"
#include "cli/destination.h"
#include "cli/output.h"
#include "cli/step_report.h"
#include "cli/train_interrupt.h"
#include "cli/train_report.h"
#include "framework/base/escape.h"
#include "framework/base/status_macros.h"
#include "framework/io/write_folder.h"
#include "runtime/session/step_log.h"
#include "runtime/session/trained_export.h"
#include "runtime/session/trainer.h"

namespace regatta::cli {
namespace {

bool HasExports(const Options& options) {
  return !options.export_prefix.empty() || !options.export_adapter.empty();
}

absl::Status CheckExportFlags(const Model& model, const Options& options) {
  const auto given = [&](const char* name) {
    return options.given.contains(name);
  };
  REGATTA_RETURN_IF_ERROR(Require({
      {!options.export_prefix.empty() ||
           !(given("export") || given("export_outputs")),
       model.language
           ? "an export needs a folder, as in --export=trained"
           : "an export needs a prefix, as in --export=trained/model"},
      {HasExports(options) || !given("export_dtype"),
       "--export-dtype needs --export or --export-adapter"},
  }));
  // An export's folder is replaced whole, so nothing else may be put in it.
  using Flag = std::pair<const char*, std::string>;
  const Flag folders[] = {
      {"--export", model.language ? options.export_prefix : ""},
      {"--export-adapter", options.export_adapter}};
  const Flag written[] = {
      {"--export", options.export_prefix},
      {"--export-adapter", options.export_adapter},
      {"--checkpoint", options.trainer.checkpoint.folder},
      {"--log", options.log},
      {"--dump-dir", options.ranks.dump_dir},
      {"--trace", options.ranks.profile ? options.trace : ""}};
  for (const auto& [flag, folder] : folders) {
    for (const auto& [other, path] : written) {
      if (folder.empty() || path.empty() || std::string_view(flag) == other ||
          !IsWithin(path, folder)) {
        continue;
      }
      return absl::InvalidArgumentError(
          absl::StrCat(flag, " replaces the whole of ", folder, ", so ", other,
                       " must be outside it"));
    }
  }
  return absl::OkStatus();
}

// Those of an unfinished run have the step in their names, so that they replace
// no finished model.
absl::StatusOr<std::vector<TrainedExport>> PrepareExports(
    const Trainer& trainer, const Options& options, bool is_unfinished) {
  std::vector<TrainedExport> exports;
  for (const bool is_adapter : {true, false}) {
    ExportRequest request{
        .path = is_adapter ? options.export_adapter : options.export_prefix,
        .is_adapter = is_adapter,
        .dtype = options.export_dtype};
    if (request.path.empty()) continue;
    if (!is_adapter) request.outputs = options.export_outputs;
    if (is_unfinished) {
      request.path.erase(request.path.find_last_not_of('/') + 1);
      absl::StrAppend(&request.path, "-step-", trainer.steps());
    }
    REGATTA_ASSIGN_OR_RETURN(
        TrainedExport prepared,
        OfFlag(is_adapter ? "--export-adapter" : "--export",
               TrainedExport::Prepare(trainer, request)));
    exports.push_back(std::move(prepared));
  }
  return exports;
}

absl::Status WriteExports(Trainer& trainer,
                          const std::vector<TrainedExport>& exports) {
  absl::Status first;
  for (const TrainedExport& target : exports) {
    const absl::Status status = target.Write(trainer);
    if (status.ok()) {
      Print(absl::StrCat("Exported ", EscapeControls(target.Describe()), "\n"));
    }
    first.Update(Annotate(status, "cannot export"));
  }
  return first;
}

absl::StatusOr<std::unique_ptr<Trainer>> OpenTrainer(const std::string& path,
                                                     Options& options) {
  REGATTA_RETURN_IF_ERROR(Require({
      {!options.inputs.empty(),
       "--data is needed: an .npz, a folder of .npy files, or a .jsonl"},
      {!options.eval_data.empty() || !(options.given.contains("eval_every") ||
                                       options.given.contains("eval_model")),
       "--eval-every and --eval-model need --eval-data"},
      {options.log.empty() || !options.ranks.profile ||
           !IsWithin(options.log, options.trace),
       "--log and --trace name the same file"},
  }));
  REGATTA_ASSIGN_OR_RETURN(LoadedModel model, LoadedModel::Open(path));
  REGATTA_RETURN_IF_ERROR(CheckExportFlags(model.model(), options));
  REGATTA_ASSIGN_OR_RETURN(const TrainerOptions trainer_options,
                           TrainerOptionsFor(model.model(), options));
  REGATTA_RETURN_IF_ERROR(CheckDeviceIsBuilt(options.ranks.device));
  REGATTA_RETURN_IF_ERROR(CheckDestinations({TraceDestination(options)},
                                            FilesRead(model.model(), options)));
  REGATTA_ASSIGN_OR_RETURN(const Dataset data, OpenDataset(options.inputs));
  // Under a launcher the other ranks get the signal too, and stay in Create.
  if (!trainer_options.checkpoint.folder.empty() || HasExports(options)) {
    DeferInterrupt();
  }
  return Trainer::Create(std::move(model), data, trainer_options);
}

// Null if none is wanted. It may be in the folder that `trainer` has made.
absl::StatusOr<std::unique_ptr<StepLog>> OpenLog(const Trainer& trainer,
                                                 const Options& options) {
  if (options.log.empty()) return nullptr;
  return StepLog::Open(options.log, options.trainer.checkpoint.folder,
                       trainer.steps());
}

absl::Status TakeSteps(Trainer& trainer, const Options& options,
                       absl::FunctionRef<void(const StepReport&)> log) {
  TrainReport report(trainer, options.steps);
  absl::Status status;
  std::vector<RankMemory> memory;
  if (trainer.steps() < options.steps && !IsInterrupted()) {
    REGATTA_ASSIGN_OR_RETURN(memory, trainer.Memory());
    PrintMemory(memory);
    if (!options.given.contains("checkpoint") && !HasExports(options)) {
      Print(
          "The trained weights will be dropped: --checkpoint or --export "
          "would keep them\n");
    }
    status = trainer.Train(options.steps, [&](const StepReport& step) {
      log(step);
      report.Add(step);
      // An export needs all the steps, whether or not anyone reads of them.
      return !IsInterrupted() &&
             (OutputError() != EPIPE || HasExports(options));
    });
    if (status.ok()) {
      REGATTA_ASSIGN_OR_RETURN(memory, trainer.Memory());
    }
  }
  report.Finish(memory);
  const std::string checkpoint = trainer.NewestCheckpoint();
  if (checkpoint.empty()) return status;
  if (status.ok()) {
    Print(absl::StrCat("Checkpoint: ", EscapeControls(checkpoint), "\n"));
    return status;
  }
  return absl::Status(
      status.code(),
      absl::StrCat(status.message(), ". The last good checkpoint is ",
                   checkpoint));
}

absl::Status ExportUnfinished(Trainer& trainer, const Options& options) {
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<TrainedExport> exports,
      PrepareExports(trainer, options, /*is_unfinished=*/true));
  return WriteExports(trainer, exports);
}

absl::Status TrainAndExport(const std::string& path, Options& options) {
  REGATTA_ASSIGN_OR_RETURN(const std::unique_ptr<Trainer> trainer,
                           OpenTrainer(path, options));
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<TrainedExport> exports,
      PrepareExports(*trainer, options, /*is_unfinished=*/false));
  REGATTA_ASSIGN_OR_RETURN(const std::unique_ptr<StepLog> log,
                           OpenLog(*trainer, options));
  // A log that cannot be written is no reason to end a long run.
  absl::Status logged;
  const absl::Status status =
      TakeSteps(*trainer, options, [&](const StepReport& step) {
        if (log != nullptr && logged.ok()) logged = log->Add(step);
      });
  if (status.ok() && !IsInterrupted()) {
    REGATTA_RETURN_IF_ERROR(WriteExports(*trainer, exports));
  } else if (trainer->steps() > 0 && trainer->NewestCheckpoint().empty()) {
    // Only an export can keep the steps so far. Ranks that failed give none.
    const absl::Status exported = ExportUnfinished(*trainer, options);
    if (status.ok()) {
      REGATTA_RETURN_IF_ERROR(exported);
    }
  }
  REGATTA_RETURN_IF_ERROR(status);
  REGATTA_RETURN_IF_ERROR(logged);
  if (trainer->Profile().empty()) return absl::OkStatus();
  return ReportProfile(trainer->Profile(), options.trace);
}

absl::Status Train(const std::string& path, Options& options) {
  REGATTA_RETURN_IF_ERROR(TrainAndExport(path, options));
  ResumeInterrupt();
  return absl::OkStatus();
}

}  // namespace

Command TrainCommand() {
  return {.name = "train",
          .operand = "MODEL",
          .summary = "Train a model on a mesh of ranks",
          .example =
              "MODEL --mesh=2 --data=train.npz --steps=1000 --checkpoint=run",
          .caller = kTrainCommand,
          .run = Train};
}

}  // namespace regatta::cli
