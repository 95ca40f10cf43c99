#ifndef REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_
#define REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/module.h"

namespace regatta {

// The parts of PropagateStep, for callers that decide more themselves.

// The microbatches, stages and recomputation of `request`, with a `forward`
// that splits nothing and no `op_chunks`.
absl::StatusOr<StepPlan> OutlineStep(ir::Module module,
                                     const StepRequest& request);

// PropagateStep, but it leaves `op_chunks` for the caller to fill.
absl::StatusOr<StepPlan> PlanAllButChunks(ir::Module module,
                                          const StepRequest& request);

// Sets `op_chunks`. The named activations end each chunk but the last, and
// without names the chunks get about equal FLOPs.
absl::Status CutIntoChunks(StepPlan& plan,
                           absl::Span<const std::string> ends = {});

// `module` unsplit. It has `plan`'s microbatches only if they change the
// result, as they do for batch norm.
absl::StatusOr<StepPlan> ReferencePlan(ir::Module module, const StepPlan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_
