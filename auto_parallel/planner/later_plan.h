#ifndef REGATTA_AUTO_PARALLEL_PLANNER_LATER_PLAN_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_LATER_PLAN_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/planner/import_segment.h"
#include "auto_parallel/planner/plan_options.h"
#include "auto_parallel/step/step_plan.h"

namespace regatta {

// The plan of inference for other input sizes than `first`'s, or for a later
// segment. The weights and the state keep their layouts and their stages, and
// the rest follows by propagation, which takes `input_layouts`. It moves from
// the module of `imported`.
absl::StatusOr<StepPlan> FollowFirstPlan(
    const StepPlan& first, ImportedSegment& imported,
    const PlanOptions& options, absl::Span<const Layout> input_layouts);

// The same for a step that shares the first's resident state: training for
// other sizes, an evaluation, or the reading of prompts. The inputs keep their
// splits. If `module` comes from the same program, so do the ops, wherever
// those suit. If its memory `follows_tokens`, as a language model's does, a
// batch of fewer tokens takes fewer microbatches.
absl::StatusOr<StepPlan> FollowTrainingPlan(const StepPlan& first,
                                            ir::Module module,
                                            const PlanOptions& options,
                                            bool is_same_program,
                                            bool follows_tokens = false);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_LATER_PLAN_H_
