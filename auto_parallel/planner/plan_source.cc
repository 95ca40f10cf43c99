#include "auto_parallel/planner/plan_source.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/cost/cluster_file.h"
#include "framework/base/format.h"
#include "framework/base/status_macros.h"

namespace regatta {

void TrainingChoices::ApplyTo(StoredTraining& training) const {
  if (stage_axis.value_or(training.stage_axis) != training.stage_axis ||
      interleave.value_or(training.interleave) != training.interleave) {
    training.chunk_ends.clear();
  }
  training.stage_axis = stage_axis.value_or(training.stage_axis);
  training.interleave = interleave.value_or(training.interleave);
  training.microbatches = microbatches.value_or(training.microbatches);
  training.allow_batch_statistics |= allow_batch_statistics;
  training.zero = zero.value_or(training.zero);
  if (recompute) {
    training.recompute = *recompute;
    training.recompute_also.clear();
    training.recompute_never.clear();
  }
}

StepRequest TrainingChoices::Request(ProcessMesh mesh,
                                     std::vector<Pin> pins) const {
  return {.mesh = std::move(mesh),
          .pins = std::move(pins),
          .stage_axis = stage_axis,
          .interleave = interleave,
          .microbatches = microbatches,
          .allow_batch_statistics = allow_batch_statistics,
          .zero = zero,
          .recompute = recompute};
}

ops::LossOptions OverrideLoss(ops::LossOptions stored,
                              const ops::LossOptions& given) {
  if (!given.loss.empty()) stored.loss = given.loss;
  if (!given.trainable.empty()) stored.trainable = given.trainable;
  if (!given.frozen.empty()) stored.frozen = given.frozen;
  if (given.batch_norm != ops::BatchNormMode::kDefault) {
    stored.batch_norm = given.batch_norm;
  }
  if (given.modes != ops::LayerModes::kDefault) stored.modes = given.modes;
  if (!given.stop_gradient.empty()) stored.stop_gradient = given.stop_gradient;
  stored.seed = given.seed;
  return stored;
}

absl::StatusOr<SearchOptions> SearchOptionsFor(const PlanSource& source,
                                               const ProcessMesh& mesh,
                                               bool has_pins,
                                               DeviceSpec::Kind kind) {
  if (mesh.empty() && source.cluster.empty()) {
    return absl::InvalidArgumentError(
        "--mesh is needed, such as --mesh=2x2, or --cluster, such as "
        "--cluster=a100:64");
  }
  if (mesh.empty() && (has_pins || !source.Searches())) {
    return absl::InvalidArgumentError(
        "pins and propagation need a mesh, such as --mesh=dp=8,tp=8");
  }
  SearchOptions options{.memory_limit = source.memory_limit,
                        .effort = source.effort};
  if (source.cluster.empty()) {
    options.cluster = LocalCluster(mesh.size(), kind);
  } else {
    REGATTA_ASSIGN_OR_RETURN(options.cluster, FindCluster(source.cluster));
  }
  return options;
}

int64_t MemoryLimitOf(const SearchOptions& options) {
  return options.memory_limit.value_or(options.cluster.device.memory_bytes);
}

absl::Status CheckFits(int64_t peak_bytes, int64_t memory_limit) {
  if (peak_bytes <= memory_limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "This plan needs ", FormatBytes(peak_bytes), " on a device, which is ",
      FormatBytes(peak_bytes - memory_limit), " more than the limit of ",
      FormatBytes(memory_limit), "."));
}

}  // namespace regatta
