#ifndef REGATTA_RUNTIME_STEP_STEP_CHECK_H_
#define REGATTA_RUNTIME_STEP_STEP_CHECK_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "ops/collective/communicator.h"
#include "ops/optimizer/optimizer.h"
#include "runtime/step/rank_step.h"

namespace regatta {

struct CheckedStep {
  StepResult result;

  // On rank 0, what differs first. Empty if nothing does.
  std::string failure;
};

// Takes a step as RankStep::Step does, and compares it with the same step of
// a reference on one device. The reference is given the trainer's gradients
// before its update and the trainer's state after it, so no rounding grows.
struct StepCheck {
  // All ranks of `plan` call it.
  absl::StatusOr<CheckedStep> Step(absl::Span<const Tensor> inputs,
                                   int64_t step, double learning_rate) const;

  RankStep& trainer;
  const StepPlan& plan;
  const ops::OptimizerOptions& optimizer;
  Communicator& world;  // For the host's memory.

  // On rank 0 only: a started trainer of a ReferencePlan, with the state that
  // `trainer` should have.
  RankStep* reference = nullptr;

  double tolerance = 0;  // Over a tensor's largest value.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STEP_CHECK_H_
