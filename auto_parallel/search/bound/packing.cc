#include "auto_parallel/search/bound/packing.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace regatta::search {
namespace {

constexpr int kImpossible = -1;

// The answer is seldom far, so the steps towards it start small and grow by
// this.
constexpr double kGrowth = 4;

// For Budget: sums in a table entry's time, and entries in a MostBeside's.
constexpr int kSumsPerEntry = 4;
constexpr int kEntriesPerCount = 2;

// The most of the second kind that a bin can take with `first` of the first.
int MostBeside(const Packing& packing, const std::vector<Packing::Load>& loads,
               int first, double limit) {
  const double imbalance = packing.imbalances[0] * first;
  double most = std::min<double>(
      packing.counts[1],
      (packing.least_imbalance - imbalance) / packing.imbalances[1]);
  for (const Packing::Load& load : loads) {
    const double room = limit - load.empty - first * load.each[0] -
                        (first > 0 ? load.with_first : 0);
    if (room < 0) return kImpossible;
    if (load.each[1] > 0) most = std::min(most, room / load.each[1]);
  }
  most = std::floor(most);
  return imbalance + packing.imbalances[1] * most > packing.most_imbalance
             ? kImpossible
             : static_cast<int>(most);
}

bool Fits(const Packing& packing, double limit, Budget& budget) {
  // For each count of the first kind in the bins so far, the most of the
  // second.
  std::vector<int> packed = {0};
  for (const std::vector<Packing::Load>& loads : packing.bins) {
    std::vector<int> next;
    for (int first = 0; first <= packing.counts[0]; ++first) {
      const int second = MostBeside(packing, loads, first, limit);
      if (second == kImpossible) continue;
      const size_t end = std::min<size_t>(packed.size() + first,
                                          packing.counts[0] + size_t{1});
      next.resize(end, kImpossible);
      for (size_t total = first; total < end; ++total) {
        if (packed[total - first] == kImpossible) continue;
        next[total] = std::max(next[total], packed[total - first] + second);
      }
      budget.SpendEntries(std::ssize(packed) / kSumsPerEntry);
    }
    budget.SpendEntries(int64_t{packing.counts[0]} * kEntriesPerCount);
    packed = std::move(next);
  }
  return std::ssize(packed) > packing.counts[0] &&
         packed.back() >= packing.counts[1];
}

}  // namespace

double BoundMaxLoad(const Packing& packing, double least, double tolerance,
                    Budget& budget) {
  const double most = 2 * least;
  double step = kGrowth * tolerance * least;
  while (least < most && !Fits(packing, least + step, budget)) {
    least += step;
    step *= kGrowth;
  }
  while (least < most && step > tolerance * least) {
    step /= 2;
    if (!Fits(packing, least + step, budget)) least += step;
  }
  return std::min(least, most);
}

}  // namespace regatta::search
