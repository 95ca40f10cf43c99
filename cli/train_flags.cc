#include "cli/train_flags.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "cli/check_flags.h"
#include "cli/flags.h"
#include "cli/rank_flags.h"
#include "cli/step_flags.h"
#include "cli/weight_flags.h"
#include "framework/base/status_macros.h"

DEFINE_int64(steps, 0, "How many steps the run takes in all");
DEFINE_bool(shuffle, false, "Take each epoch's rows in a new order");
DEFINE_double(lr, 1e-3, "The learning rate (default 0.001)");
DEFINE_double(momentum, 0.9, "For --optimizer=momentum (default 0.9)");
DEFINE_double(beta1, 0.9, "For adam and adamw (default 0.9)");
DEFINE_double(beta2, 0.999, "For adam and adamw (default 0.999)");
DEFINE_double(epsilon, 1e-8, "For adam and adamw (default 1e-8)");
DEFINE_double(
    weight_decay, 0,
    "Decoupled for adamw (default 0.01), and otherwise L2 (default 0)");
DEFINE_double(clip_norm, 0,
              "The gradients' largest global norm (default: any)");
DEFINE_bool(release_gradients, false,
            "Skip a weight in each step that gives it no gradient, and not "
            "just until its first");
DEFINE_int64(warmup_steps, 0, "Steps in which the rate rises from 0");
DEFINE_string(schedule, "constant",
              "The rate after that: constant (default) or cosine");
DEFINE_int64(
    decay_steps, 0,
    "Steps in which the cosine falls (default: all after the warm-up)");
DEFINE_double(min_lr, 0, "Where the cosine ends (default 0)");
DEFINE_string(checkpoint, "",
              "A folder to keep checkpoints in and resume from");
DEFINE_int64(checkpoint_every, 100,
             "Steps between them (default 100; 0 for only at the end)");
DEFINE_int32(keep, 2, "How many of them to keep (default 2; 0 for all)");
DEFINE_bool(accept_changed_data, false,
            "Resume even if the data is not the checkpoint's");

namespace regatta::cli {
namespace {

// A flag that would do nothing is more likely a mistake than a wish.
absl::Status CheckFlags(ops::OptimizerKind kind, bool is_cosine) {
  const bool has_moments =
      kind == ops::OptimizerKind::kAdam || kind == ops::OptimizerKind::kAdamW;
  return Require({
      {IsGiven("steps"), "--steps is needed, such as --steps=1000"},
      {FLAGS_steps >= 1, "--steps must be at least 1"},
      {kind == ops::OptimizerKind::kMomentum || !IsGiven("momentum"),
       "--momentum needs --optimizer=momentum"},
      {has_moments ||
           !(IsGiven("beta1") || IsGiven("beta2") || IsGiven("epsilon")),
       "--beta1, --beta2 and --epsilon need --optimizer=adam or adamw"},
      {FLAGS_warmup_steps >= 0, "--warmup-steps cannot be negative"},
      {is_cosine || !(IsGiven("decay_steps") || IsGiven("min_lr")),
       "--decay-steps and --min-lr need --schedule=cosine"},
      {FLAGS_decay_steps >= 1 || !IsGiven("decay_steps"),
       "--decay-steps must be at least 1"},
      {!FLAGS_checkpoint.empty() ||
           !(IsGiven("checkpoint") || IsGiven("checkpoint_every") ||
             IsGiven("keep") || FLAGS_accept_changed_data),
       "checkpoints need a folder, as in --checkpoint=DIR"},
      {FLAGS_checkpoint_every >= 0, "--checkpoint-every cannot be negative"},
      {FLAGS_keep >= 0, "--keep cannot be negative"},
      {FLAGS_check || !IsGiven("tolerance"), "--tolerance needs --check"},
  });
}

ops::OptimizerOptions OptimizerFromFlags(ops::OptimizerKind kind) {
  ops::OptimizerOptions optimizer = ops::DefaultOptimizer(kind);
  optimizer.momentum = FLAGS_momentum;
  optimizer.beta1 = FLAGS_beta1;
  optimizer.beta2 = FLAGS_beta2;
  optimizer.epsilon = FLAGS_epsilon;
  optimizer.clip_norm = FLAGS_clip_norm;
  optimizer.release_gradients = FLAGS_release_gradients;
  if (IsGiven("weight_decay")) optimizer.weight_decay = FLAGS_weight_decay;
  return optimizer;
}

ops::RateSchedule ScheduleFromFlags(bool is_cosine) {
  ops::RateSchedule schedule{FLAGS_lr, FLAGS_warmup_steps, FLAGS_decay_steps,
                             FLAGS_min_lr};
  if (is_cosine && schedule.decay_steps == 0) {
    schedule.decay_steps =
        std::max<int64_t>(1, FLAGS_steps - FLAGS_warmup_steps);
  }
  return schedule;
}

// 0 if the plan does not say.
int64_t BatchOf(const Model& model, const PlanFile& plan) {
  if (plan.batch != 0 || model.inputs.empty()) return plan.batch;
  const auto input = plan.input_shapes.find(model.inputs[0].name);
  return input == plan.input_shapes.end() || input->second.empty()
             ? 0
             : input->second[0];
}

}  // namespace

std::vector<std::string_view> TrainerFlags() {
  return Joined(StepFlags(), {"recompute_ops",
                              "seed",
                              "steps",
                              "shuffle",
                              "lr",
                              "momentum",
                              "beta1",
                              "beta2",
                              "epsilon",
                              "weight_decay",
                              "clip_norm",
                              "lr_scale",
                              "regularizer",
                              "no_clip",
                              "release_gradients",
                              "warmup_steps",
                              "schedule",
                              "decay_steps",
                              "min_lr",
                              "checkpoint",
                              "checkpoint_every",
                              "keep",
                              "accept_changed_data",
                              "check",
                              "tolerance",
                              "device",
                              "threads",
                              "timeout",
                              "fuse"});
}

absl::StatusOr<TrainerOptions> TrainerOptionsFromFlags(const Model& model) {
  REGATTA_ASSIGN_OR_RETURN(const ops::OptimizerKind kind,
                           OptimizerKindFromFlag());
  REGATTA_ASSIGN_OR_RETURN(
      const int schedule,
      ParseChoice("--schedule", FLAGS_schedule, {"constant", "cosine"}));
  const bool is_cosine = schedule == 1;
  REGATTA_RETURN_IF_ERROR(CheckFlags(kind, is_cosine));
  REGATTA_ASSIGN_OR_RETURN(const DeviceKind device, CheckRankFlags());
  REGATTA_ASSIGN_OR_RETURN(int64_t batch, BatchFromFlag());
  REGATTA_ASSIGN_OR_RETURN(StepOptions step, StepOptionsFromFlags(model));
  if (batch == 0 && step.source.stored)
    batch = BatchOf(model, *step.source.stored);
  REGATTA_ASSIGN_OR_RETURN(WeightRules weights, WeightRulesFromFlags());
  std::optional<double> tolerance;
  if (FLAGS_check) {
    REGATTA_ASSIGN_OR_RETURN(tolerance, ToleranceFromFlag(step.dtype, model));
  }
  return TrainerOptions{.step = std::move(step),
                        .batch = batch,
                        .shuffle = FLAGS_shuffle,
                        .optimizer = OptimizerFromFlags(kind),
                        .weights = std::move(weights),
                        .schedule = ScheduleFromFlags(is_cosine),
                        .checkpoint = {FLAGS_checkpoint, FLAGS_checkpoint_every,
                                       FLAGS_keep, FLAGS_accept_changed_data},
                        .check_tolerance = tolerance,
                        .device = device,
                        .fuse = FLAGS_fuse,
                        .threads = FLAGS_threads,
                        .timeout_seconds = FLAGS_timeout};
}

}  // namespace regatta::cli
