#include "auto_parallel/reshard/mesh_change.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/planner.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

// Splits by the partial axes instead, wherever that gives the smallest shards.
Layout Scattered(const Layout& layout) {
  Layout best = layout.WithoutPartial();
  for (int dim = 0; dim < layout.rank(); ++dim) {
    std::vector<DimLayout> dims = layout.dims();
    Axes& axes = dims[dim].back().axes;
    axes.insert(axes.end(), layout.partial().begin(), layout.partial().end());
    Layout scattered(std::move(dims));
    if (NumElements(LargestShardShape(scattered)) <
        NumElements(LargestShardShape(best))) {
      best = std::move(scattered);
    }
  }
  return best;
}

int64_t Copies(const Layout& layout, const ProcessMesh& mesh) {
  return mesh.size() / DeviceCount(layout.SplitAxes());
}

}  // namespace

absl::StatusOr<MeshChangePlan> PlanMeshChange(const Layout& from,
                                              const ProcessMesh& from_mesh,
                                              const Layout& to,
                                              const ProcessMesh& to_mesh,
                                              const ReshardCostModel& model) {
  if (from.shape() != to.shape()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot move a tensor of shape ", ShapeToString(from.shape()),
        " to another mesh as ", ShapeToString(to.shape())));
  }
  if (from_mesh.empty() || to_mesh.empty()) {
    return absl::InvalidArgumentError(
        "cannot move a tensor to or from an empty mesh");
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(from.shape()));
  REGATTA_RETURN_IF_ERROR(from.Verify(from_mesh));
  REGATTA_RETURN_IF_ERROR(to.Verify(to_mesh));

  // A partial target also arrives scattered: one part needs each element.
  MeshChangePlan plan{{}, Scattered(from), Scattered(to), {}};
  REGATTA_ASSIGN_OR_RETURN(plan.before,
                           PlanReshard(from, plan.sent, from_mesh, model));
  REGATTA_ASSIGN_OR_RETURN(plan.after,
                           PlanReshard(plan.received, to, to_mesh, model));

  // The copies of a shard share its readers equally, and each sends to its
  // readers as it would to its peers in an all-gather.
  const int64_t senders = Copies(plan.sent, from_mesh);
  const int64_t readers =
      (Copies(plan.received, to_mesh) + senders - 1) / senders;
  const int64_t sent = NumElements(LargestShardShape(plan.sent));
  plan.message_bytes =
      std::max(MovedElements(StepKind::kAllGather, readers + 1, sent, 0) *
                   SizeOf(model.dtype),
               LargestShardBytes(plan.received, model.dtype));
  plan.communicated_bytes = CommunicatedBytes(plan.before, model.dtype) +
                            plan.message_bytes +
                            CommunicatedBytes(plan.after, model.dtype);
  plan.peak_bytes_per_device =
      std::max({LargestShardBytes(from, model.dtype),
                PeakBytesPerDevice(plan.before, model.dtype),
                LargestShardBytes(to, model.dtype)});
  return plan;
}

}  // namespace regatta
