#ifndef REGATTA_AUTO_PARALLEL_PARTITION_TASKS_MIRROR_PLAN_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_TASKS_MIRROR_PLAN_H_

#include "auto_parallel/partition/tasks/unroll.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/step_plan.h"

namespace regatta {

// The plan of all of `step`: forward ops as `plan` has them, and each gradient
// split as its op is. As any plan, it gives the unsplit numbers whatever it
// chooses, so no gradient can be counted twice.
Plan MirrorPlan(const StepPlan& plan, const UnrolledStep& step);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_TASKS_MIRROR_PLAN_H_
