#include "auto_parallel/search/bound/packing.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "ops/defs/example.h"

namespace regatta::search {
namespace {

// The least of the highest load, over every way to fill the bins from `bin` on.
double BruteForce(const Packing& packing, size_t bin, int firsts, int seconds) {
  if (bin == packing.bins.size()) {
    return firsts == 0 && seconds == 0 ? 0 : kInfinity;
  }
  double least = kInfinity;
  for (int a = 0; a <= firsts; ++a) {
    for (int b = 0; b <= seconds; ++b) {
      const int imbalance =
          a * packing.imbalances[0] + b * packing.imbalances[1];
      if (imbalance < packing.least_imbalance ||
          imbalance > packing.most_imbalance)
        continue;
      double most = BruteForce(packing, bin + 1, firsts - a, seconds - b);
      for (const Packing::Load& load : packing.bins[bin]) {
        most = std::max(most, load.empty + (a > 0 ? load.with_first : 0) +
                                  a * load.each[0] + b * load.each[1]);
      }
      least = std::min(least, most);
    }
  }
  return least;
}

TEST(PackingTest,
     NeverExceedsABruteForceAndMeetsItWithoutTheBalanceConstraint) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    const auto number = [&](int most) {
      return static_cast<int>(random.Int(0, most));
    };
    const bool is_free = random.Bool();
    Packing packing{.counts = {number(5), number(5)},
                    .imbalances = {1 + number(1), -1},
                    .least_imbalance = is_free ? -99 : -number(3),
                    .most_imbalance = is_free ? 99 : number(3)};
    packing.bins.resize(random.Int(1, 3));
    for (std::vector<Packing::Load>& loads : packing.bins) {
      loads.resize(random.Int(1, 2));
      for (Packing::Load& load : loads) {
        load = {1.0 + number(9),
                1.0 * number(2),
                {1.0 * number(9), 1.0 * number(9)}};
      }
    }
    const double best =
        BruteForce(packing, 0, packing.counts[0], packing.counts[1]);
    if (best == kInfinity) continue;
    Budget budget(kInfinity);
    const double found = BoundMaxLoad(packing, 0.6 * best, 1e-3, budget);
    EXPECT_LE(found, best);
    if (is_free) {
      EXPECT_GE(found, best * (1 - 1e-3));
    }
  }
}

}  // namespace
}  // namespace regatta::search
