#ifndef REGATTA_AUTO_PARALLEL_RESHARD_RESHAPE_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_RESHAPE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/step.h"

namespace regatta {

// The layout that the tensor has in `shape`, of as many elements, once each
// device reshapes its own shard; nothing if shards do not line up with `shape`.
std::optional<Layout> ReshapeLayout(const Layout& layout,
                                    absl::Span<const int64_t> shape);

// Steps in the old shape, a local reshape, and steps in the new shape.
struct ReshapePlan {
  std::vector<ReshardStep> before;
  Layout input;  // Of the local reshape.
  Layout output;
  std::vector<ReshardStep> after;
};

// Redistributes between layouts whose shapes differ, and reshapes where that
// needs the least memory and then costs the least.
absl::StatusOr<ReshapePlan> PlanReshape(const Layout& from, const Layout& to,
                                        const ProcessMesh& mesh,
                                        const ReshardCostModel& model = {});

int64_t CommunicatedBytes(const ReshapePlan& plan, DataType dtype);
int64_t PeakBytesPerDevice(const ReshapePlan& plan, DataType dtype);
int64_t ReshardCost(const ReshapePlan& plan, const ReshardCostModel& model);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_RESHAPE_H_
