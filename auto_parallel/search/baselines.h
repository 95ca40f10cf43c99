#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BASELINES_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BASELINES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "auto_parallel/search/request.h"
#include "ir/core/function.h"
#include "ir/core/module.h"

namespace regatta {

// "data parallelism", "FSDP" or "Megatron".
std::string_view BaselineName(Baseline baseline);

// The recipe at its best under the cost model, over the mesh, stages,
// microbatches and recomputation that the request leaves open. Pins are
// ignored, and the summary has no bound.
absl::StatusOr<InferenceResult> PlanInferenceBaseline(
    const ir::Function& function, const InferenceRequest& request,
    Baseline baseline);
absl::StatusOr<TrainingResult> PlanTrainingBaseline(
    const ir::Module& module, const TrainingRequest& request,
    Baseline baseline);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BASELINES_H_
