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
#include "auto_parallel/search/bound/degrees.h"
#include "auto_parallel/search/bound/forest.h"
#include "auto_parallel/search/bound/min_plus.h"
#include "auto_parallel/search/bound/op_states.h"
#include "auto_parallel/search/bound/weight_costs.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/workload.h"

namespace regatta::search {

// A bound on the relative error of the relaxation's sums, which are floats.
inline constexpr double kRounding = 2e-5;

// What the relaxations for one size of stage share.
struct SharedTables {
  Tiers tiers;
  OpStatesCache ops;
  absl::node_hash_map<std::vector<int64_t>, WeightCosts> weights;
};

// Bounds the least Lagrangian of a workload from below, over all its plans on
// all meshes of the tiers' devices. It is dynamic programming over Degrees, in
// one pass through the Forest. A value's *message* is the least cost of all
// that led to it, for each of its degrees between nodes (rows) and within one
// (columns). Layers that are alike need not be split alike.
class Relaxation {
 public:
  // `pinned_on` is the stage's mesh, if the workload has pins.
  Relaxation(const Workload& workload, const Forest& forest,
             const Cluster& cluster, SharedTables& tables,
             std::optional<ProcessMesh> pinned_on, Budget& budget);

  // A layer's least cost, given the message of its entry, and the message of
  // its exit less that cost. An empty matrix is all zeros.
  struct LayerMinimum {
    CostMatrix entry;
    CostMatrix exit;
    double least = 0;
  };

  // Sees each layer, and what it adds to the sum. A minimum that is not new is
  // reused from the last layer like it.
  using LayerVisitor = absl::FunctionRef<void(
      int layer, const LayerMinimum& minimum, double least, bool is_new)>;

  double Minimize(const Lagrangian& lagrangian,
                  std::optional<LayerVisitor> visit = std::nullopt);

  // No layer before `layer` is like it.
  LayerMinimum MinimizeLayer(int layer, CostMatrix entry,
                             const Lagrangian& lagrangian);

  const Tiers& tiers() const { return tiers_; }

 private:
  using Messages = absl::flat_hash_map<ir::ValueId, CostMatrix>;

  double EliminateOp(size_t op, const Lagrangian& lagrangian,
                     Messages& messages);
  const RelaxedOp& RelaxedOf(size_t op);
  const WeightCosts& CostsOfWeight(ir::ValueId parameter);
  CostMatrix Read(size_t op, int operand, const Lagrangian& lagrangian,
                  const Messages& messages);
  CostMatrix Hold(ir::ValueId value, const CostMatrix& produced,
                  const std::array<const OpStates::Tensor*, 2>& result,
                  const Lagrangian& lagrangian);

  std::optional<std::array<Degrees, 2>> PinOf(ir::ValueId value) const;
  CostMatrix Pinned(ir::ValueId value, const CostMatrix& costs) const;

  const Workload& workload_;
  const Forest& forest_;
  SharedTables& tables_;
  const Tiers& tiers_;
  const std::optional<ProcessMesh> pinned_on_;
  Budget& budget_;
  std::vector<CostTerms> terms_;  // For each ZeRO level.

  std::vector<const RelaxedOp*> node_ops_;
  absl::node_hash_map<std::vector<uint32_t>, RelaxedOp> ops_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_RELAXATION_H_
