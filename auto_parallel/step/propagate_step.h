#ifndef REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_
#define REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/module.h"

namespace regatta {

// The parts of PropagateStep, for callers that decide more themselves.

// Gives the plan of a microbatch's function on the mesh of a stage.
using ForwardPlanner = absl::FunctionRef<absl::StatusOr<Plan>(
    const ir::Function& function, int stage_axis)>;

// The microbatches, stages and recomputation of `request`, with no `op_chunks`.
absl::StatusOr<StepPlan> OutlineStep(ir::Module module,
                                     const StepRequest& request,
                                     ForwardPlanner split);

// ResolvePins, but it refuses a pin that uses the stage axis.
absl::StatusOr<std::vector<PinnedValue>> ResolveStagePins(
    absl::Span<const Pin> pins, const ir::Function& function,
    const ProcessMesh& mesh, int stage_axis,
    absl::Span<const ir::Binding> other_segments = {});

// Sets `op_chunks`. The named activations end each chunk but the last, and
// without names the chunks get about equal FLOPs.
absl::Status CutIntoChunks(StepPlan& plan,
                           absl::Span<const std::string> ends = {});

// `module` unsplit. It has `plan`'s microbatches only if they change the
// result, as they do for batch norm.
absl::StatusOr<StepPlan> ReferencePlan(ir::Module module, const StepPlan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_PROPAGATE_STEP_H_
