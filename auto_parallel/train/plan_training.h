#ifndef REGATTA_AUTO_PARALLEL_TRAIN_PLAN_TRAINING_H_
#define REGATTA_AUTO_PARALLEL_TRAIN_PLAN_TRAINING_H_

#include "absl/status/statusor.h"
#include "auto_parallel/train/training_plan.h"
#include "ops/autodiff/loss_graph.h"

namespace regatta {

// PlanTraining, but it leaves `op_chunks` for the caller to fill.
absl::StatusOr<TrainingPlan> PlanAllButChunks(ops::LossGraph graph,
                                              const TrainingStrategy& strategy);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_TRAIN_PLAN_TRAINING_H_
