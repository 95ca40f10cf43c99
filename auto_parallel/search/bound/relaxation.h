#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_RELAXATION_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_RELAXATION_H_

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/search/bound/forest.h"
#include "auto_parallel/search/bound/min_plus.h"
#include "auto_parallel/search/bound/op_spreads.h"
#include "auto_parallel/search/bound/spread.h"
#include "auto_parallel/search/bound/weight_spreads.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/workload.h"

namespace regatta::search {

// More than the relaxation's single precision can add up to.
inline constexpr double kRounding = 2e-5;

// What the relaxations for one size of stage have in common.
struct Lattice {
  Tiers tiers;
  OpSpreadsCache ops;
  absl::node_hash_map<std::vector<int64_t>, WeightSpreads> weights;
};

// Bounds the sum of a workload's terms from below, over all its plans on all
// meshes of the tiers' devices, by dynamic programming over spreads in one pass
// through the forest. Layers that are alike need not be split alike.
class Relaxation {
 public:
  // `pinned_on` is the stage's mesh, if the workload has pins.
  Relaxation(const Workload& workload, const Forest& forest,
             const Cluster& cluster, Lattice& lattice,
             std::optional<ProcessMesh> pinned_on, Budget& budget);

  // A layer's least cost, and how much more each spread of its exit costs. An
  // empty matrix is all zeros.
  struct Passage {
    CostMatrix entry;
    CostMatrix exit;
    double least = 0;
  };

  // Sees each layer, with what it adds to the sum. A passage that is not new is
  // that of the last layer like it.
  using LayerVisitor = absl::FunctionRef<void(int layer, const Passage& passage,
                                              double least, bool is_new)>;

  double Least(const Objective& objective);
  double Least(const Objective& objective, LayerVisitor visit);

  // `layer` is the first of its like.
  Passage Cross(int layer, CostMatrix entry, const Objective& objective);

  const Tiers& tiers() const { return tiers_; }

 private:
  using Messages = absl::flat_hash_map<ir::ValueId, CostMatrix>;

  double CrossOp(size_t op, const Objective& objective, Messages& messages);
  const SpreadOp& SpreadsOf(size_t op);
  const WeightSpreads& SpreadsOfWeight(ir::ValueId parameter);
  CostMatrix Read(size_t op, int operand, const Objective& objective,
                  const Messages& messages);
  CostMatrix Hold(ir::ValueId value, const CostMatrix& produced,
                  const std::array<const OpSpreads::Tensor*, 2>& result,
                  const Objective& objective);

  std::optional<std::array<Spread, 2>> PinOf(ir::ValueId value) const;
  CostMatrix Pinned(ir::ValueId value, const CostMatrix& costs) const;

  const Workload& workload_;
  const Forest& forest_;
  Lattice& lattice_;
  const Tiers& tiers_;
  const std::optional<ProcessMesh> pinned_on_;
  Budget& budget_;
  std::vector<CostTerms> terms_;  // For each ZeRO level.

  std::vector<const SpreadOp*> node_spreads_;
  absl::node_hash_map<std::vector<uint32_t>, SpreadOp> ops_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_RELAXATION_H_
