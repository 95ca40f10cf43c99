#ifndef REGATTA_CLI_STEP_FLAGS_H_
#define REGATTA_CLI_STEP_FLAGS_H_

// The flags that describe a training step, for the commands that run or plan
// one.

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/plan_flags.h"
#include "framework/io/model.h"
#include "ops/optimizer/optimizer.h"
#include "runtime/session/plan_step.h"

namespace regatta::cli {

// Their names, for a Command.
std::vector<std::string_view> StepFlags();

absl::StatusOr<int64_t> BatchFromFlag();  // 0 if it is not given.
absl::StatusOr<ops::OptimizerKind> OptimizerKindFromFlag();
absl::StatusOr<ops::LossOptions> LossFromFlags();
absl::StatusOr<TrainingChoices> ChoicesFromFlags(const PlanFlags& plan);

// With --seed and --recompute-ops too.
absl::StatusOr<StepOptions> StepOptionsFromFlags(const Model& model);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_STEP_FLAGS_H_
