#include "cli/step_flags.h"

#include <fnmatch.h>

#include <iterator>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cli/flags.h"
#include "framework/base/status_macros.h"

DEFINE_string(loss, "",
              "An output's name, cross_entropy:OUTPUT,LABELS or "
              "mse:OUTPUT,LABELS (default: the only scalar output)");
DEFINE_int64(batch, 0,
             "Rows in a step, over all ranks (default: the model's, or 32)");
DEFINE_string(optimizer, "adamw", "sgd, momentum, adam or adamw (default)");
DEFINE_string(trainable, "",
              "Globs of the weights to train (default: as the model says)");
DEFINE_string(frozen, "", "Globs of weights not to train");
DEFINE_string(batch_norm, "",
              "train for batch statistics, or frozen for the saved ones "
              "(default: train, unless the op has use_global_stats)");
DEFINE_string(modes, "",
              "The layers' modes: train, saved (as the file has them) or "
              "eval-frozen (eval where no gradient passes)");
DEFINE_string(stop_gradient, "",
              "Globs of the values that pass no gradient, or none, for a file "
              "that has lost its marks");
DEFINE_int32(
    zero, 0,
    "1 splits the optimizer's state, 2 also gradients, 3 also weights");
DEFINE_string(
    stages, "",
    "The mesh axis along which pipeline stages lie, or empty for none");
DEFINE_int32(interleave, 1, "Chunks of layers for each stage");
DEFINE_int64(microbatches, 0,
             "Parts of a batch whose gradients are accumulated");
DEFINE_string(recompute, "none",
              "What the backward pass computes again: none, selective or full");
DEFINE_string(recompute_ops, "",
              "Globs of the first outputs of more ops to compute again");

namespace regatta::cli {
namespace {

absl::StatusOr<Annotations> AnnotationsFromFlags(const Model& model) {
  Annotations annotations;
  for (const std::string& glob : SplitList(FLAGS_recompute_ops)) {
    bool matched = false;
    for (const VarDesc& var : model.program.block(0).vars()) {
      if (var.name() != glob &&
          fnmatch(glob.c_str(), var.name().c_str(), 0) != 0)
        continue;
      annotations.ops[var.name()].set_is_recompute(true);
      matched = true;
    }
    if (!matched) {
      return absl::InvalidArgumentError(
          absl::StrCat("--recompute-ops: '", glob, "' matches no op's output"));
    }
  }
  return annotations;
}

}  // namespace

std::vector<std::string_view> StepFlags() {
  return WithPlanFlags({"loss", "batch", "optimizer", "trainable", "frozen",
                        "batch_norm", "modes", "stop_gradient", "zero",
                        "stages", "interleave", "microbatches", "recompute"});
}

absl::StatusOr<int64_t> BatchFromFlag() {
  REGATTA_RETURN_IF_ERROR(Require(
      {{FLAGS_batch >= 1 || !IsGiven("batch"), "--batch must be at least 1"}}));
  return FLAGS_batch;
}

absl::StatusOr<ops::OptimizerKind> OptimizerKindFromFlag() {
  return OfFlag(
      "--optimizer",
      ops::ParseOptimizerKind(absl::StripAsciiWhitespace(FLAGS_optimizer)));
}

absl::StatusOr<ops::LossOptions> LossFromFlags() {
  ops::LossOptions loss{
      .loss = std::string(absl::StripAsciiWhitespace(FLAGS_loss)),
      .trainable = SplitList(FLAGS_trainable),
      .frozen = SplitList(FLAGS_frozen),
      .seed = static_cast<int64_t>(FLAGS_seed),
      .stop_gradient = SplitList(FLAGS_stop_gradient)};
  if (IsGiven("batch_norm")) {
    REGATTA_ASSIGN_OR_RETURN(
        const int mode,
        ParseChoice("--batch-norm", FLAGS_batch_norm, {"train", "frozen"}));
    loss.batch_norm =
        mode == 0 ? ops::BatchNormMode::kTrain : ops::BatchNormMode::kFrozen;
  }
  if (IsGiven("modes")) {
    REGATTA_ASSIGN_OR_RETURN(const int modes,
                             ParseChoice("--modes", FLAGS_modes,
                                         {std::begin(ops::kLayerModesNames) + 1,
                                          std::end(ops::kLayerModesNames)}));
    loss.modes = static_cast<ops::LayerModes>(modes + 1);
  }
  return loss;
}

absl::StatusOr<TrainingChoices> ChoicesFromFlags(const PlanFlags& plan) {
  REGATTA_RETURN_IF_ERROR(Require({
      {FLAGS_zero >= 0 && FLAGS_zero <= 3, "--zero must be from 0 to 3"},
      {FLAGS_microbatches >= 1 || !IsGiven("microbatches"),
       "--microbatches must be at least 1"},
      {FLAGS_interleave >= 1, "--interleave must be at least 1"},
      {FLAGS_interleave == 1 || !FLAGS_stages.empty() || plan.source.stored ||
           plan.mesh.empty(),
       "--interleave needs --stages"},
      {FLAGS_stages.empty() || !plan.mesh.empty(), "--stages needs --mesh"},
  }));
  TrainingChoices kept{.allow_batch_statistics = IsGiven("microbatches")};
  // ZeRO on a given mesh is meant to have its axes, which stages would take.
  if (IsGiven("stages") ||
      (FLAGS_zero > 0 && !plan.mesh.empty() && !plan.source.stored)) {
    kept.stage_axis = absl::StripAsciiWhitespace(FLAGS_stages);
  }
  if (kept.stage_axis && !kept.stage_axis->empty()) {
    REGATTA_RETURN_IF_ERROR(
        Annotate(plan.mesh.FindAxis(*kept.stage_axis).status(), "--stages"));
  }
  if (IsGiven("interleave")) kept.interleave = FLAGS_interleave;
  if (IsGiven("microbatches")) kept.microbatches = FLAGS_microbatches;
  if (IsGiven("zero")) kept.zero = FLAGS_zero;
  if (IsGiven("recompute")) {
    REGATTA_ASSIGN_OR_RETURN(const int recompute,
                             ParseChoice("--recompute", FLAGS_recompute,
                                         {"none", "selective", "full"}));
    kept.recompute = static_cast<Recompute>(recompute);
  }
  return kept;
}

absl::StatusOr<StepOptions> StepOptionsFromFlags(const Model& model) {
  REGATTA_ASSIGN_OR_RETURN(const PlanFlags plan, ReadPlanFlags(model));
  // float16's gradients would need the loss to be scaled.
  if (plan.dtype == DataType::kFloat16) {
    return absl::InvalidArgumentError(
        "--dtype must be float32 or bfloat16, not 'float16'");
  }
  REGATTA_ASSIGN_OR_RETURN(const TrainingChoices kept, ChoicesFromFlags(plan));
  StepOptions options{
      .dtype = plan.dtype,
      .strategy = {.mesh = plan.mesh,
                   .pins = plan.pins,
                   .stage_axis = kept.stage_axis.value_or(""),
                   .interleave = FLAGS_interleave,
                   .microbatches = FLAGS_microbatches,
                   .allow_batch_statistics = kept.allow_batch_statistics,
                   .zero = FLAGS_zero,
                   .recompute = kept.recompute.value_or(Recompute::kNone)},
      .source = plan.source};
  options.source.kept = kept;
  REGATTA_ASSIGN_OR_RETURN(options.loss, LossFromFlags());
  if (plan.source.stored && plan.source.stored->training) {
    options.loss =
        OverrideLoss(plan.source.stored->training->loss, options.loss);
  }
  REGATTA_ASSIGN_OR_RETURN(options.annotations, AnnotationsFromFlags(model));
  return options;
}

}  // namespace regatta::cli
