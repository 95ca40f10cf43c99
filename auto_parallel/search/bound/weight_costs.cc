#include "auto_parallel/search/bound/weight_costs.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "auto_parallel/cost/network.h"
#include "auto_parallel/cost/step_work.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/workload.h"

namespace regatta::search {
namespace {

// The layout of a vector that costs no more than any layout with so many
// shards, since its own are even. It is empty if ZeRO might find nothing left
// to split, which takes a shard of at most two elements for each part of the
// mesh.
Layout EvenLayout(int64_t elements, const std::array<int64_t, 2>& shards,
                  int64_t devices) {
  const int64_t count = shards[kWithin] * shards[kBetween];
  const bool is_tiny = count < devices && elements < count * count;
  Piece piece{is_tiny ? 0 : elements / devices * devices};
  for (const int tier : {kBetween, kWithin}) {
    if (shards[tier] == 1) continue;
    piece.axes.push_back(
        {tier == kBetween ? 0 : 1, 1, static_cast<int>(shards[tier])});
  }
  return Layout({{piece}});
}

}  // namespace

WeightCosts::WeightCosts(const std::vector<CostTerms>& terms,
                         const Tiers& tiers, ir::ValueId parameter,
                         std::optional<std::array<int64_t, 2>> pinned)
    : tiers_(tiers),
      accumulates_(terms[0].graph().work().accumulates),
      divisors_{Divisors(tiers[kWithin].devices()),
                Divisors(tiers[kBetween].devices())},
      holds_(terms.size()) {
  const Cluster& cluster = terms[0].network().cluster();
  const TensorType& type = terms[0].graph().function().TypeOf(parameter);
  const int64_t devices = tiers[kWithin].devices() * tiers[kBetween].devices();
  const auto elements = static_cast<double>(type.num_elements());
  const double gradient_bytes =
      elements *
      static_cast<double>(std::max<int64_t>(SizeOf(type.dtype), sizeof(float)));
  for (const int64_t far : divisors_[kBetween]) {
    for (const int64_t near : divisors_[kWithin])
      counts_.push_back({near, far});
  }
  for (const Count& count : counts_) {
    if (pinned.value_or(count) == count)
      held_.push_back(static_cast<int>(scatters_.size()));
    const Layout layout = EvenLayout(type.num_elements(), count, devices);
    for (size_t zero = 0; zero < terms.size(); ++zero) {
      holds_[zero].push_back(terms[zero].Hold(parameter, layout, layout));
    }
    for (const Count& wanted : counts_) {
      gathers_.push_back(Gather(cluster, count, wanted,
                                static_cast<double>(type.byte_size())));
    }
    const DeviceGroup group{count[kWithin] * count[kBetween], count[kWithin]};
    const double least = gradient_bytes / static_cast<double>(devices);
    scatters_.push_back(
        CollectiveSeconds(cluster, StepKind::kReduceScatter, group,
                          least * static_cast<double>(group.size), least, 0));
    all_reduces_.push_back(CollectiveSeconds(cluster, StepKind::kAllReduce,
                                             group, gradient_bytes,
                                             gradient_bytes, 0));
  }
}

int WeightCosts::IndexOf(int tier, int64_t devices) const {
  const auto index =
      std::ranges::find(divisors_[tier], devices) - divisors_[tier].begin();
  return static_cast<int>(
      tier == kWithin ? index : index * std::ssize(divisors_[kWithin]));
}

// The devices that split only the held layout are gathered over. More of them
// within a node can be quicker, as they share its links.
double WeightCosts::Gather(const Cluster& cluster, const Count& held,
                           const Count& wanted, double bytes) const {
  const int64_t nodes =
      held[kBetween] / std::gcd(held[kBetween], wanted[kBetween]);
  const double after =
      bytes / static_cast<double>(wanted[kWithin] * wanted[kBetween]);
  double least = kInfinity;
  for (const int64_t near : divisors_[kWithin]) {
    if (held[kWithin] % near != 0 ||
        wanted[kWithin] % (held[kWithin] / near) != 0 ||
        tiers_[kWithin].devices() % (near * wanted[kWithin]) != 0) {
      continue;
    }
    const DeviceGroup group{near * nodes, near};
    least = std::min(
        least,
        CollectiveSeconds(cluster, StepKind::kAllGather, group,
                          after / static_cast<double>(group.size), after));
  }
  return least;
}

CostMatrix WeightCosts::Read(
    const std::array<const OpStates::Tensor*, 2>& operand, bool in_backward,
    bool gives_gradient, const Lagrangian& lagrangian) const {
  const Coefficients& coefficients = lagrangian.coefficients;
  const double fetches = coefficients.microbatch * (in_backward ? 2 : 1);
  const double once =
      gives_gradient ? coefficients.gamma * coefficients.once : 0;
  const double each = gives_gradient && accumulates_
                          ? coefficients.gamma * coefficients.microbatch
                          : once;
  const std::vector<OpStates::Use>& rows = operand[kBetween]->uses;
  const std::vector<OpStates::Use>& columns = operand[kWithin]->uses;
  CostMatrix read(static_cast<int>(rows.size()),
                  static_cast<int>(columns.size()));
  std::vector<std::array<int, 2>> column_indices;
  for (const OpStates::Use& use : columns) {
    const Degrees& near = tiers_[kWithin][use.gradient];
    column_indices.push_back(
        {IndexOf(kWithin, near.shards()), IndexOf(kWithin, near.partial)});
  }
  for (int zero = lagrangian.least_zero; zero <= lagrangian.most_zero; ++zero) {
    // For each wanted count: held just so, or in any other way.
    std::vector<double> alike(counts_.size(), kInfinity);
    std::vector<double> fetched(counts_.size(), kInfinity);
    for (const int held : held_) {
      alike[held] = lagrangian.Of(holds_[zero][held]);
      for (size_t wanted = 0; wanted < counts_.size(); ++wanted) {
        fetched[wanted] = std::min(
            fetched[wanted],
            alike[held] + fetches * gathers_[held * counts_.size() + wanted]);
      }
    }
    for (int row = 0; row < read.rows(); ++row) {
      const Degrees& far = tiers_[kBetween][rows[row].gradient];
      const int far_wanted = IndexOf(kBetween, far.shards());
      const int far_partial = IndexOf(kBetween, far.partial);
      for (int column = 0; column < read.columns(); ++column) {
        const Degrees& near = tiers_[kWithin][columns[column].gradient];
        const int wanted = far_wanted + column_indices[column][0];
        const int partial = far_partial + column_indices[column][1];
        const double reduce =
            zero == 0 ? once * all_reduces_[partial] /
                            static_cast<double>(near.shards() * far.shards())
                      : (zero == 1 ? once : each) * scatters_[partial];
        const double least =
            std::min(alike[wanted] + reduce,
                     fetched[wanted] + each * scatters_[partial]);
        read[row][column] =
            std::min(read[row][column], static_cast<float>(least));
      }
    }
  }
  return read;
}

}  // namespace regatta::search
