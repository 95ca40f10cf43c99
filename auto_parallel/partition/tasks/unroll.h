#ifndef REGATTA_AUTO_PARALLEL_PARTITION_TASKS_UNROLL_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_TASKS_UNROLL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/function.h"
#include "ops/autodiff/reach.h"

namespace regatta {

// An op's place in a microbatch's way through the chunks and back.
struct StepOp {
  int chunk = 0;
  bool backward = false;

  // The plan's op that this one repeats, or else differentiates.
  int source = 0;
  bool is_gradient = false;

  // If it differentiates: the gradients of that op's results.
  ir::ValueIds result_gradients;
};

// All the ops that one microbatch needs, in the order in which they run.
struct UnrolledStep {
  // A parameter comes once for each chunk that reads it.
  ir::Function function;
  std::vector<int> parameter_chunks;
  std::vector<ir::ValueId> parameter_gradients;  // Or kNoValue.
  std::vector<ops::Reach> parameter_reaches;

  std::vector<StepOp> ops;
  std::vector<int> output_chunks;

  // For each value, the plan's value that it repeats, and the one to whose
  // gradient it adds. Either may be kNoValue.
  std::vector<ir::ValueId> sources;
  std::vector<ir::ValueId> primals;
};

// Gives each chunk its own copy of what is no activation. For training, it
// differentiates, and repeats in the backward pass the ops whose results are
// not saved.
absl::StatusOr<UnrolledStep> UnrollStep(const StepPlan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_TASKS_UNROLL_H_
