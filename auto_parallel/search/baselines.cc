#include "auto_parallel/search/baselines.h"

#include <utility>

#include "auto_parallel/search/explore.h"

namespace regatta {

std::string_view BaselineName(Baseline baseline) {
  switch (baseline) {
    case Baseline::kDataParallel:
      return "data parallelism";
    case Baseline::kFsdp:
      return "FSDP";
    default:
      return "Megatron";
  }
}

absl::StatusOr<InferenceResult> PlanInferenceBaseline(
    const ir::Function& function, const InferenceRequest& request,
    Baseline baseline) {
  return search::ExploreInference(
      function,
      {.options = request.options, .input_layouts = request.input_layouts},
      {baseline});
}

absl::StatusOr<TrainingResult> PlanTrainingBaseline(
    const ir::Module& module, const TrainingRequest& request,
    Baseline baseline) {
  TrainingRequest recipe = request;
  recipe.pins.clear();
  if (baseline == Baseline::kMegatron) {
    // Its distributed optimizer.
    recipe.zero = request.zero.value_or(1);
  } else {
    recipe.stage_axis = "";
    recipe.interleave = 1;
    recipe.chunk_ends.clear();
    recipe.zero = baseline == Baseline::kFsdp ? 3 : 0;
  }
  return search::ExploreTraining(module, std::move(recipe), {baseline});
}

}  // namespace regatta
