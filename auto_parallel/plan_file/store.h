#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_STORE_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_STORE_H_

#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/function.h"
#include "ops/import/import.h"

// From a plan to what restore.h turns into exactly that plan again.

namespace regatta {

// `file` says what the plan is for: the model, dtype, loss and pricing. The
// result has the plan's sizes and decisions in place of its own. Where the
// model has `other_segments`, the pins of `file` stay too, for those.
PlanFile StorePlan(const StepPlan& plan, PlanFile file = {},
                   absl::Span<const ir::Binding> other_segments = {});

// Of the inputs that a caller gives.
ops::InputShapes InputShapesOf(const ir::Function& function);

// "h*.fc.w" for "h12.fc.w".
std::string NumbersAsGlob(std::string_view name);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_STORE_H_
