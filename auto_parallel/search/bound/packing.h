#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_PACKING_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_PACKING_H_

#include <array>
#include <vector>

#include "auto_parallel/search/budget.h"

namespace regatta::search {

// Items of two kinds, to be shared among bins.
struct Packing {
  // What a bin's load is at least.
  struct Load {
    double empty = 0;
    double with_first = 0;            // More, if it has any of the first kind.
    std::array<double, 2> each = {};  // Not negative.
  };

  std::array<int, 2> counts = {};
  std::vector<std::vector<Load>> bins;  // A bin has the most of its loads.

  // A bin's counts, each times its tilt, sum to something in this range.
  std::array<int, 2> tilts = {1, -1};
  int least_tilt = 0;
  int most_tilt = 0;
};

// A load that some bin must reach, to within `tolerance` of the highest such.
// It is `least` if no higher one is, and at most twice that.
double FullestBin(const Packing& packing, double least, double tolerance,
                  Budget& budget);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_PACKING_H_
