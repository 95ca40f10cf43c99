#include "auto_parallel/search/search.h"

#include "auto_parallel/search/explore.h"

namespace regatta {

absl::StatusOr<InferenceResult> SearchInference(
    const ir::Function& function, const InferenceRequest& request) {
  return search::ExploreInference(function, request, {});
}

absl::StatusOr<TrainingResult> SearchTraining(const ir::Module& module,
                                              const TrainingRequest& request) {
  return search::ExploreTraining(module, request, {});
}

}  // namespace regatta
