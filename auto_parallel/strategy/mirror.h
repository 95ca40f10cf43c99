#ifndef REGATTA_AUTO_PARALLEL_STRATEGY_MIRROR_H_
#define REGATTA_AUTO_PARALLEL_STRATEGY_MIRROR_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"

namespace regatta {

// The axes along which a tensor is replicated. Its gradients are summed over
// them, as by MindSpore's mirror op.
Axes MirrorAxes(const Layout& layout, const ProcessMesh& mesh);

// The processes that hold the same shard as `process_id`, itself included.
absl::StatusOr<std::vector<int64_t>> MirrorGroup(const Layout& layout,
                                                 const ProcessMesh& mesh,
                                                 int64_t process_id);

// What to divide the gradient of a loss in this layout by. Each copy of the
// loss starts a backward pass, and the mirrors would count them all.
int64_t LossGradientDivisor(const Layout& loss, const ProcessMesh& mesh);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STRATEGY_MIRROR_H_
