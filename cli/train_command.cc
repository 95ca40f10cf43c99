#include "cli/train_command.h"

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/destination.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/plan_flags.h"
#include "cli/profile_report.h"
#include "cli/rank_flags.h"
#include "cli/train_flags.h"
#include "cli/train_interrupt.h"
#include "cli/train_report.h"
#include "framework/base/escape.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"
#include "runtime/session/trainer.h"

DEFINE_string(data, "",
              "An .npz, or a folder of .npy files, named as the inputs");
DEFINE_string(export, "", "A prefix to save the trained model at, for Paddle");
DEFINE_string(export_outputs, "", "The outputs that it keeps (default: all)");

namespace regatta::cli {
namespace {

absl::StatusOr<std::unique_ptr<Trainer>> OpenTrainer(const std::string& path) {
  REGATTA_RETURN_IF_ERROR(Require({
      {!FLAGS_data.empty(),
       "--data is needed: an .npz, or a folder of .npy files"},
      {!FLAGS_export.empty() ||
           !(IsGiven("export") || IsGiven("export_outputs")),
       "an export needs a prefix, as in --export=trained/model"},
  }));
  REGATTA_ASSIGN_OR_RETURN(LoadedModel model, LoadedModel::Open(path));
  REGATTA_ASSIGN_OR_RETURN(TrainerOptions options,
                           TrainerOptionsFromFlags(model.model()));
  REGATTA_RETURN_IF_ERROR(CheckDeviceIsBuilt(options.device));
  options.profile = FLAGS_profile;
  REGATTA_RETURN_IF_ERROR(
      Require({{!FLAGS_profile || options.device == DeviceKind::kCpu,
                "in training, --profile needs --device=cpu"}}));
  std::vector<std::string> sources = PlanningFiles(model.model());
  sources.push_back(FLAGS_data);
  REGATTA_ASSIGN_OR_RETURN(const Destination trace, TraceDestination());
  REGATTA_RETURN_IF_ERROR(CheckDestinations({trace}, sources));
  REGATTA_ASSIGN_OR_RETURN(const Dataset data, OpenDataset(FLAGS_data));
  // Under a launcher the other ranks get the signal too, and stay in Create.
  if (!options.checkpoint.folder.empty() || !FLAGS_export.empty()) {
    DeferInterrupt();
  }
  return Trainer::Create(std::move(model), data, options);
}

absl::Status TakeSteps(Trainer& trainer) {
  TrainReport report(trainer, FLAGS_steps);
  absl::Status status;
  std::vector<RankMemory> memory;
  if (trainer.steps() < FLAGS_steps && !IsInterrupted()) {
    REGATTA_ASSIGN_OR_RETURN(memory, trainer.Memory());
    PrintMemory(memory);
    if (!IsGiven("checkpoint") && FLAGS_export.empty()) {
      Print(
          "The trained weights will be dropped: --checkpoint or --export "
          "would keep them\n");
    }
    status = trainer.Train(FLAGS_steps, [&](const StepReport& step) {
      report.Add(step);
      // An export needs all the steps, whether or not anyone reads of them.
      return !IsInterrupted() &&
             (OutputError() != EPIPE || !FLAGS_export.empty());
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
absl::Status ExportUnfinished(Trainer& trainer) {
  const std::string prefix =
      absl::StrCat(FLAGS_export, "-step-", trainer.steps());
  REGATTA_ASSIGN_OR_RETURN(
      const Export target,
      trainer.PrepareExport(prefix, SplitList(FLAGS_export_outputs)));
  return WriteExport(trainer, target);
}

absl::Status TrainAndExport(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const std::unique_ptr<Trainer> trainer,
                           OpenTrainer(path));
  std::optional<Export> target;
  if (!FLAGS_export.empty()) {
    REGATTA_ASSIGN_OR_RETURN(
        target,
        OfFlag("--export", trainer->PrepareExport(
                               FLAGS_export, SplitList(FLAGS_export_outputs))));
  }
  const absl::Status status = TakeSteps(*trainer);
  if (target.has_value() && status.ok() && !IsInterrupted()) {
    REGATTA_RETURN_IF_ERROR(WriteExport(*trainer, *target));
  } else if (target.has_value() && trainer->steps() > 0 &&
             trainer->NewestCheckpoint().empty()) {
    // Only an export can keep the steps so far. Ranks that failed give none.
    const absl::Status exported = ExportUnfinished(*trainer);
    if (status.ok()) {
      REGATTA_RETURN_IF_ERROR(exported);
    }
  }
  REGATTA_RETURN_IF_ERROR(status);
  if (trainer->Profile().empty()) return absl::OkStatus();
  return ReportProfile({RankReport{.tasks = trainer->Profile()}});
}

absl::Status Train(const std::string& path) {
  REGATTA_RETURN_IF_ERROR(TrainAndExport(path));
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
          .flags = Joined(Joined({"data"}, TrainerFlags()),
                          {"export", "export_outputs", "profile", "trace"}),
          .run = Train};
}

}  // namespace regatta::cli
