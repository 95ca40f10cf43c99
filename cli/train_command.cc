#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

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
#include "runtime/session/trainer.h"

namespace regatta::cli {
namespace {

absl::StatusOr<std::unique_ptr<Trainer>> OpenTrainer(const std::string& path,
                                                     Options& options) {
  REGATTA_RETURN_IF_ERROR(Require({
      {!options.inputs.empty(),
       "--data is needed: an .npz, or a folder of .npy files"},
      {!options.export_prefix.empty() ||
           !(options.given.contains("export") ||
             options.given.contains("export_outputs")),
       "an export needs a prefix, as in --export=trained/model"},
  }));
  REGATTA_ASSIGN_OR_RETURN(LoadedModel model, LoadedModel::Open(path));
  REGATTA_ASSIGN_OR_RETURN(const TrainerOptions trainer_options,
                           TrainerOptionsFor(model.model(), options));
  REGATTA_RETURN_IF_ERROR(CheckDeviceIsBuilt(options.ranks.device));
  REGATTA_RETURN_IF_ERROR(CheckDestinations({TraceDestination(options)},
                                            FilesRead(model.model(), options)));
  REGATTA_ASSIGN_OR_RETURN(const Dataset data, OpenDataset(options.inputs));
  // Under a launcher the other ranks get the signal too, and stay in Create.
  if (!trainer_options.checkpoint.folder.empty() ||
      !options.export_prefix.empty()) {
    DeferInterrupt();
  }
  return Trainer::Create(std::move(model), data, trainer_options);
}

absl::Status TakeSteps(Trainer& trainer, const Options& options) {
  TrainReport report(trainer, options.steps);
  absl::Status status;
  std::vector<RankMemory> memory;
  if (trainer.steps() < options.steps && !IsInterrupted()) {
    REGATTA_ASSIGN_OR_RETURN(memory, trainer.Memory());
    PrintMemory(memory);
    if (!options.given.contains("checkpoint") &&
        options.export_prefix.empty()) {
      Print(
          "The trained weights will be dropped: --checkpoint or --export "
          "would keep them\n");
    }
    status = trainer.Train(options.steps, [&](const StepReport& step) {
      report.Add(step);
      // An export needs all the steps, whether or not anyone reads of them.
      return !IsInterrupted() &&
             (OutputError() != EPIPE || !options.export_prefix.empty());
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

absl::Status WriteExport(Trainer& trainer, const Export& target) {
  REGATTA_RETURN_IF_ERROR(
      Annotate(trainer.WriteExport(target), "cannot export"));
  Print(absl::StrCat("Exported ", EscapeControls(target.program_path), " and ",
                     EscapeControls(target.weights_path), "\n"));
  return absl::OkStatus();
}

// It has a prefix of its own, so that it replaces no finished model.
absl::Status ExportUnfinished(Trainer& trainer, const Options& options) {
  const std::string prefix =
      absl::StrCat(options.export_prefix, "-step-", trainer.steps());
  REGATTA_ASSIGN_OR_RETURN(
      const Export target,
      trainer.PrepareExport(prefix, options.export_outputs));
  return WriteExport(trainer, target);
}

absl::Status TrainAndExport(const std::string& path, Options& options) {
  REGATTA_ASSIGN_OR_RETURN(const std::unique_ptr<Trainer> trainer,
                           OpenTrainer(path, options));
  std::optional<Export> target;
  if (!options.export_prefix.empty()) {
    REGATTA_ASSIGN_OR_RETURN(
        target,
        OfFlag("--export", trainer->PrepareExport(options.export_prefix,
                                                  options.export_outputs)));
  }
  const absl::Status status = TakeSteps(*trainer, options);
  if (target.has_value() && status.ok() && !IsInterrupted()) {
    REGATTA_RETURN_IF_ERROR(WriteExport(*trainer, *target));
  } else if (target.has_value() && trainer->steps() > 0 &&
             trainer->NewestCheckpoint().empty()) {
    // Only an export can keep the steps so far. Ranks that failed give none.
    const absl::Status exported = ExportUnfinished(*trainer, options);
    if (status.ok()) {
      REGATTA_RETURN_IF_ERROR(exported);
    }
  }
  REGATTA_RETURN_IF_ERROR(status);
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
