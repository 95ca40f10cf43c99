#ifndef REGATTA_AUTO_PARALLEL_SEARCH_SEARCH_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_SEARCH_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "auto_parallel/search/request.h"  // IWYU pragma: export
#include "ir/core/module.h"

// Finds the fastest plan that fits in memory. The same request always gives the
// same plan. docs/search.md has the method, and what the bound covers.

namespace regatta {

// It keeps what `request` sets. Without a mesh it uses all the cluster's
// devices, and without a stage axis any axis that no pin uses may hold stages.
// Inference gets stages or microbatches only if they are asked for, if nothing
// fits without them, or at an effort above 1. A plan that does not fit is not
// an error.
absl::StatusOr<SearchResult> SearchPlan(const ir::Module& module,
                                        const StepRequest& request,
                                        const SearchOptions& options);

// "data parallelism", "FSDP" or "Megatron".
std::string_view BaselineName(Baseline baseline);

// The recipe at its best under the cost model, over the mesh, stages,
// microbatches and recomputation that the request leaves open. Pins are
// ignored, and the summary has no bound. Inference gets stages and microbatches
// only if they are asked for.
absl::StatusOr<SearchResult> PlanBaseline(const ir::Module& module,
                                          StepRequest request,
                                          const SearchOptions& options,
                                          Baseline baseline);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_SEARCH_H_
