#ifndef REGATTA_RUNTIME_STEP_TESTING_TRAINING_PROBLEM_H_
#define REGATTA_RUNTIME_STEP_TESTING_TRAINING_PROBLEM_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "ir/core/module.h"
#include "ops/optimizer/optimizer.h"
#include "runtime/device/device.h"
#include "runtime/step/rank_step.h"

namespace regatta {

struct TrainingProblem {
  ir::Module module;
  std::map<std::string, Tensor> weights;
  std::vector<Tensor> inputs;  // Every step takes the same.
  ops::OptimizerOptions optimizer{.kind = ops::OptimizerKind::kSgd};
  double learning_rate = 1;
  int steps = 1;
  std::optional<double> check_tolerance;  // See StepCheck.

  // May put a device of the test's own in front of a rank's.
  std::function<std::unique_ptr<Device>(Device&)> wrap;
};

struct Trained {
  std::vector<StepResult> steps;
  std::map<std::string, std::vector<double>> weights;
  std::vector<StepBytes> memory;  // For each rank.
  std::string check_failure;      // The first.
};

// `strategy` on the mesh and with the pins that the texts give.
StepRequest On(const std::string& mesh, const std::string& pins = "",
               StepRequest strategy = {});

// Trains on one thread for each rank. Copies of a weight must agree exactly.
absl::StatusOr<Trained> Train(const TrainingProblem& problem,
                              const StepRequest& strategy);
absl::StatusOr<Trained> Train(const TrainingProblem& problem,
                              const StepPlan& plan);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_TESTING_TRAINING_PROBLEM_H_
