#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_WEIGHT_COSTS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_WEIGHT_COSTS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/search/bound/degrees.h"
#include "auto_parallel/search/bound/min_plus.h"
#include "auto_parallel/search/bound/op_states.h"
#include "auto_parallel/search/coefficients.h"

namespace regatta::search {

inline constexpr int kMaxZero = 3;  // The highest ZeRO level.

// What the relaxation minimises: seconds + multiplier * bytes, with each
// parameter at its best ZeRO level of a range. It leaves out the constant term,
// -multiplier * memory limit.
struct Lagrangian {
  double Of(const Cost& cost) const {
    return coefficients.Of(cost).At(multiplier);
  }

  Coefficients coefficients;
  double multiplier = 0;  // Of the memory constraint, in seconds a byte.
  int least_zero = 0;
  int most_zero = kMaxZero;
};

// The least that a parameter costs, for each way in which an op may read it.
class WeightCosts {
 public:
  // `terms` has one entry for each ZeRO level, on a mesh of the nodes and then
  // the devices of one. `pinned` is how many shards it has in each tier.
  WeightCosts(const std::vector<CostTerms>& terms, const Tiers& tiers,
              ir::ValueId parameter,
              std::optional<std::array<int64_t, 2>> pinned);

  // Holding it, gathering it and reducing its gradient. Rows are the uses
  // between nodes, and columns those within one.
  CostMatrix Read(const std::array<const OpStates::Tensor*, 2>& operand,
                  bool in_backward, bool gives_gradient,
                  const Lagrangian& lagrangian) const;

 private:
  // So many devices of each tier.
  using Count = std::array<int64_t, 2>;

  // The index of a count is the sum of these for its tiers.
  int IndexOf(int tier, int64_t devices) const;
  double Gather(const Cluster& cluster, const Count& held, const Count& wanted,
                double bytes) const;

  const Tiers& tiers_;
  bool accumulates_ = false;
  std::array<std::vector<int64_t>, 2> divisors_;
  std::vector<Count> counts_;
  std::vector<int> held_;  // The counts that it may be held in.

  std::vector<std::vector<Cost>> holds_;  // By ZeRO level and count.
  std::vector<double> gathers_;           // By held count and wanted count.
  std::vector<double> scatters_;          // By the gradient's partial count.
  std::vector<double> all_reduces_;       // The same, for an unsplit gradient.
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_WEIGHT_COSTS_H_
