#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_PACKING_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_PACKING_H_

#include <array>
#include <vector>

#include "auto_parallel/search/budget.h"

namespace regatta::search {

// Items of two kinds, to be shared among bins so that the highest load is
// least.
struct Packing {
  // A lower bound on a bin's load, linear in its items.
  struct Load {
    double empty = 0;
    double with_first = 0;            // More, if it has any of the first kind.
    std::array<double, 2> each = {};  // Not negative.
  };

  std::array<int, 2> counts = {};
  std::vector<std::vector<Load>> bins;  // A bin's load is the most of these.

  // The balance constraint: the sum of a bin's counts, each times its kind's
  // entry of `imbalances`, lies in this range.
  std::array<int, 2> imbalances = {1, -1};
  int least_imbalance = 0;
  int most_imbalance = 0;
};

// A lower bound on the highest load of any packing, by bisection to within
// `tolerance` of `least`. It is from `least` to twice that.
double BoundMaxLoad(const Packing& packing, double least, double tolerance,
                    Budget& budget);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_PACKING_H_
