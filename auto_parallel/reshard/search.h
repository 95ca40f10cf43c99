#ifndef REGATTA_AUTO_PARALLEL_RESHARD_SEARCH_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_SEARCH_H_

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>

#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/space.h"

namespace regatta::reshard {

// How good a route is, in bytes. Less is better, and memory comes first.
struct Score {
  int64_t peak = std::numeric_limits<int64_t>::max();
  int64_t cost = std::numeric_limits<int64_t>::max();

  auto operator<=>(const Score&) const = default;
};

struct SearchResult {
  std::optional<Route>
      route;                // Nothing if none was found that beats the rival.
  bool exhaustive = false;  // No route in this space is better.
  bool unbeatable = false;  // Nor is any in a finer one.
};

// Looks for the best route by A*. Its work, counted in edges, is taken off
// `budget`; when that runs out, the best route so far is the result.
SearchResult SearchRoute(const Space& space, const ReshardCostModel& model,
                         const Score& rival, int64_t& budget);

}  // namespace regatta::reshard

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_SEARCH_H_
