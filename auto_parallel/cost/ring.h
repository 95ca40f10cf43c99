#ifndef REGATTA_AUTO_PARALLEL_COST_RING_H_
#define REGATTA_AUTO_PARALLEL_COST_RING_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/network.h"
#include "auto_parallel/cost/step_graph.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/data_type.h"

namespace regatta::cost {

// Messages of one size, which an op that runs round a ring sends in one pass.
struct RingMessages {
  ReshardStep step;
  DataType dtype = DataType::kFloat32;
  int slot = 0;  // They carry that operand or result, or its gradient.
  bool in_backward = false;
  int64_t count = 0;
  double seconds = 0;  // What each adds to the pass.
};

// What a ring adds to an op. It is nothing unless the op's ring is split.
struct RingCost {
  std::vector<RingMessages> messages;

  // The kernels that cut the operands into runs and merge the runs' results,
  // and each run's launch.
  Cost merges;

  // In the arena during each pass, besides the op's operands and results.
  double forward_bytes = 0;
  double backward_bytes = 0;
};

// `kernels` is the op's own cost, behind which the ring's turns may hide.
RingCost PriceRing(const StepGraph& graph, const Network& network, size_t op,
                   const Assignment& assignment, const Cost& kernels);

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_RING_H_
