#ifndef REGATTA_AUTO_PARALLEL_SEARCH_SHORTFALL_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_SHORTFALL_H_

#include <cstdint>
#include <optional>
#include <string>

#include "auto_parallel/cost/price.h"
#include "auto_parallel/search/request.h"
#include "ir/core/module.h"

namespace regatta {

// Why nothing fits, from the plan that needs the least memory.
struct Shortfall {
  int64_t memory_limit = 0;
  int64_t excess_bytes = 0;
  MemoryBreakdown memory;  // Of the fullest stage.

  // The fewest devices, of the counts in docs/search.md, for which the search
  // finds a plan that fits. It is then free of the mesh and the pins.
  std::optional<int64_t> fewest_devices;

  // All of that, as a few sentences.
  std::string ToString() const;
};

// `summary` is what SearchPlan gave for the other arguments, and does not fit.
// This searches again, for several device counts.
Shortfall DiagnoseShortfall(const ir::Module& module,
                            const StepRequest& request,
                            const SearchOptions& options,
                            const SearchSummary& summary);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_SHORTFALL_H_
