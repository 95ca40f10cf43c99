#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_STORE_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_STORE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/function.h"

// From a plan to what restore.h turns into exactly that plan again.

namespace regatta {

// `step` says what the plan is for: the model, sizes, dtype, loss and pricing.
// The result is `step` with the plan's choices in place of its own. Where the
// model has `other_segments`, the pins of `step` stay too, for those.
absl::StatusOr<PlanFile> StoreInference(
    const ir::Function& function, const Plan& plan, PlanFile step,
    absl::Span<const ir::Binding> other_segments = {});
absl::StatusOr<PlanFile> StoreTraining(const StepPlan& plan, PlanFile step);

// "h*.fc.w" for "h12.fc.w".
std::string NumbersAsGlob(std::string_view name);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_STORE_H_
