#ifndef REGATTA_AUTO_PARALLEL_STEP_PLAN_TRAINING_H_
#define REGATTA_AUTO_PARALLEL_STEP_PLAN_TRAINING_H_

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/module.h"

namespace regatta {

// PlanTraining, but it leaves `op_chunks` for the caller to fill.
absl::StatusOr<StepPlan> PlanAllButChunks(ir::Module module,
                                          const TrainingStrategy& strategy);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_PLAN_TRAINING_H_
