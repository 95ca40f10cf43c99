#ifndef REGATTA_AUTO_PARALLEL_COST_TERMS_H_
#define REGATTA_AUTO_PARALLEL_COST_TERMS_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/network.h"
#include "auto_parallel/cost/step_graph.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

namespace regatta {

// What an op, split in some way, asks of one operand.
struct OperandUse {
  Layout layout;
  bool in_backward = false;  // The backward pass reads it so too.

  // Of the op's contribution to the operand's gradient, if it makes one. It is
  // partial over the axes that split the op and not the operand.
  std::optional<Layout> gradient;
};

// The terms of a plan's price on one mesh. A chunk's cost is the sum of
//
//   Op      for each of its ops,
//   Hold    for each value that they give, and each parameter that they read,
//   Fetch   for each distinct layout in which they read a value,
//   Return  for each distinct layout in which they add to its gradient,
//   Send    for each activation that is live at its end, and
//   Tie     for each parameter that other stages read too.
//
// A stage pays Hold, Return and Tie of a parameter once, whatever its chunks.
// StepSeconds then gives the time. A stage's memory is its StateBytes, the
// saved_bytes of its live tasks, and an arena for all that is transient.
//
// Each term is a closed form that takes about a microsecond. Nothing is cached,
// so tabulate by OpClass and ValueClass. All of it is thread-safe.
class CostTerms {
 public:
  // `mesh` is the whole one, with any stage axis; layouts do not use that axis.
  CostTerms(StepGraph graph, const Cluster& cluster, const ProcessMesh& mesh,
            int stage_axis = -1, int zero = 0);

  // Those of the forward pass of a region of an `if` or a `while`.
  CostTerms ForRegion(const ir::Function& region) const;

  const StepGraph& graph() const { return graph_; }
  const Network& network() const { return network_; }
  const ProcessMesh& stage_mesh() const { return stage_mesh_; }
  int zero() const { return zero_; }

  // Whether gradients are reduced for each microbatch, and not once a step.
  bool ReducesEachMicrobatch() const;

  // An op's kernels with its gradient's, its recomputation and its halos or
  // its ring.
  Cost Op(size_t op, const Assignment& assignment) const;

  // The same without those, from the largest shard of each factor. It never
  // falls as a size grows.
  Cost Compute(size_t op, absl::Span<const int64_t> factor_sizes) const;

  OperandUse UseOf(size_t op, const Assignment& assignment, int operand) const;

  // The exchange that the op's operand 0 needs first, if any.
  std::optional<ReshardStep> HaloOf(size_t op,
                                    const Assignment& assignment) const;

  // Whether UseOf has `in_backward`, and a `gradient`, under any assignment.
  bool ReadsInBackward(size_t op, int operand) const;
  bool GivesGradient(size_t op, int operand) const;

  // Bringing a value from the layout that its op gives to the one that it is
  // held in, and its gradient back; saving it; reducing it if it is an output.
  // For an input or a parameter, `produced` is `held`. A parameter's term has
  // its state, its update and ZeRO's gathers.
  Cost Hold(ir::ValueId value, const Layout& produced,
            const Layout& held) const;

  // `in_backward` is whether any reader that wants this layout has it.
  Cost Fetch(ir::ValueId value, const Layout& held, const Layout& wanted,
             bool in_backward) const;
  Cost Return(ir::ValueId value, const Layout& held,
              const Layout& gradient) const;

  // Hold, with Fetch and Return for each distinct layout of `uses`.
  Cost Value(ir::ValueId value, const Layout& produced, const Layout& held,
             absl::Span<const OperandUse> uses) const;

  // To the next stage, and its gradient back. Links carry both ways at once, so
  // this is half of that, and both stages pay it.
  Cost Send(ir::ValueId value, const Layout& held) const;

  // Summing a parameter's gradient over the `stages` that read it.
  Cost Tie(ir::ValueId parameter, const Layout& held, int stages) const;

 private:
  Cost HoldWeight(ir::ValueId value, const Layout& held) const;
  double Move(ir::ValueId value, const Layout& from, const Layout& to) const;

  StepGraph graph_;
  Network network_;
  ProcessMesh stage_mesh_;
  DeviceGroup neighbours_;  // A device and its peer on the next stage.
  int zero_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_COST_TERMS_H_
