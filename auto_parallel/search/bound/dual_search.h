#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_DUAL_SEARCH_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_DUAL_SEARCH_H_

#include <optional>
#include <vector>

namespace regatta::search {

// The Lagrangian dual function at one multiplier of the memory constraint. The
// multiplier is relative: at 1, all of the memory costs one step.
struct DualSample {
  double multiplier = 0;
  double value = 0;
};

// One step of a line search for the maximum of the dual function, which is
// concave. The relaxation keeps no minimiser, and so gives no subgradient:
// secants take its place. Returns nothing once the value is likely to rise by
// less than `tolerance` of itself. There is at least one sample.
std::optional<double> NextMultiplier(std::vector<DualSample> samples,
                                     double tolerance);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_DUAL_SEARCH_H_
