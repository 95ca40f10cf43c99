#ifndef REGATTA_AUTO_PARALLEL_SEARCH_SEARCH_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_SEARCH_H_

#include "absl/status/statusor.h"
#include "auto_parallel/search/request.h"  // IWYU pragma: export
#include "ir/core/function.h"
#include "ir/core/module.h"

// Finds the fastest plan that fits in memory. The same request always gives the
// same plan. docs/search.md has the method, and what the bound covers.

namespace regatta {

// A plan that does not fit is not an error.
absl::StatusOr<InferenceResult> SearchInference(
    const ir::Function& function, const InferenceRequest& request);
absl::StatusOr<TrainingResult> SearchTraining(const ir::Module& module,
                                              const TrainingRequest& request);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_SEARCH_H_
