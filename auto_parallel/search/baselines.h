#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BASELINES_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BASELINES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "auto_parallel/search/request.h"
#include "ir/core/module.h"

namespace regatta {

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

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BASELINES_H_
