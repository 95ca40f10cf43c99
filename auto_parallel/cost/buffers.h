#ifndef REGATTA_AUTO_PARALLEL_COST_BUFFERS_H_
#define REGATTA_AUTO_PARALLEL_COST_BUFFERS_H_

#include <cstdint>
#include <vector>

#include "auto_parallel/cost/lowered_step.h"
#include "auto_parallel/cost/step_work.h"

namespace regatta::cost {

enum class Residence : uint8_t {
  kResident,  // Outside the arena: a weight, state or a weight's gradient.
  kArena,
  kSaved,  // In it, from the forward pass to the backward one.
};

// Fills in `work`'s places, and its buffers as ir::AssignBuffers shares them.
// Returns where each of the step's values is.
std::vector<Residence> PlaceBuffers(const LoweredStep& step, StepWork& work);

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_BUFFERS_H_
