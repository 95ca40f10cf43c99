#ifndef REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_
#define REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/module.h"

namespace regatta {

// PropagateStep, but it leaves `op_chunks` for the caller to fill.
absl::StatusOr<StepPlan> PlanAllButChunks(ir::Module module,
                                          const StepStrategy& strategy);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_
