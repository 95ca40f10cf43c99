#include "auto_parallel/search/search.h"

#include "auto_parallel/search/explore.h"

namespace regatta {

absl::StatusOr<SearchResult> SearchPlan(const ir::Module& module,
                                        const StepRequest& request,
                                        const SearchOptions& options) {
  return search::Explore(module, request, options, {});
}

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

absl::StatusOr<SearchResult> PlanBaseline(const ir::Module& module,
                                          StepRequest request,
                                          const SearchOptions& options,
                                          Baseline baseline) {
  request.pins.clear();
  if (baseline == Baseline::kMegatron) {
    // Its distributed optimizer.
    request.zero = request.zero.value_or(1);
  } else {
    request.stage_axis = "";
    request.interleave = 1;
    request.chunk_ends.clear();
    request.zero = baseline == Baseline::kFsdp ? 3 : 0;
  }
  return search::Explore(module, request, options, {baseline});
}

}  // namespace regatta
