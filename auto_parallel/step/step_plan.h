#ifndef REGATTA_AUTO_PARALLEL_STEP_STEP_PLAN_H_
#define REGATTA_AUTO_PARALLEL_STEP_STEP_PLAN_H_

#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/microbatch.h"
#include "auto_parallel/step/step_request.h"
#include "ir/core/module.h"

namespace regatta {

// How a step of training or inference is split. A backward pass mirrors the
// forward one: an op's gradient is split as the op is, and a value's gradient
// is held as the value is. Values are saved as they are held, so a backward op
// repeats any gather that its forward op needed.
struct StepPlan {
  Microbatches batches;

  ProcessMesh mesh;
  int stage_axis = -1;

  // Of `batches.module.function`, on the mesh of stage 0, which has all of
  // `mesh`'s axes and size 1 along the stage axis. Its `output_layouts`, if it
  // has any, count only for the results of inference.
  Plan forward;

  // For each forward op. Chunks never decrease, and chunk c runs on stage
  // c % stages(). An op that reads no activation which depends on a parameter
  // is repeated in each chunk that needs it.
  int interleave = 1;
  std::vector<int> op_chunks;

  // For each forward op, whether the backward pass runs it again in place of
  // saving its results.
  std::vector<bool> recomputed;

  // 1 splits the optimizer's state, 2 the gradients too, and 3 the weights.
  int zero = 0;

  int stages() const {
    return stage_axis < 0 ? 1 : static_cast<int>(mesh.shape()[stage_axis]);
  }
  int chunks() const { return stages() * interleave; }
  const ir::Module& module() const { return batches.module; }
};

// Completes a request by propagation. Chunks that it does not end get about
// equal FLOPs.
absl::StatusOr<StepPlan> PropagateStep(ir::Module module,
                                       const StepRequest& request);

// One stage and one microbatch, split as `plan`, which is of `module.function`.
StepPlan SingleStagePlan(ir::Module module, Plan plan);

// `mesh` with size 1 along `stage_axis`, holding the processes of `stage`.
ProcessMesh StageMesh(const ProcessMesh& mesh, int stage_axis, int stage = 0);

// How ZeRO splits the state of a weight that ops read in `weight`: further,
// over every part of `stage_mesh` along which it is replicated.
Layout ZeroLayout(const Layout& weight, const ProcessMesh& stage_mesh);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_STEP_PLAN_H_
