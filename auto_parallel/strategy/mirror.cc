#include "auto_parallel/strategy/mirror.h"

#include "auto_parallel/reshard/axis_parts.h"
#include "framework/base/status_macros.h"

namespace regatta {

Axes MirrorAxes(const Layout& layout, const ProcessMesh& mesh) {
  return UnusedAxes(UsedAxes(layout), mesh);
}

absl::StatusOr<std::vector<int64_t>> MirrorGroup(const Layout& layout,
                                                 const ProcessMesh& mesh,
                                                 int64_t process_id) {
  REGATTA_RETURN_IF_ERROR(layout.Verify(mesh));
  REGATTA_ASSIGN_OR_RETURN(const int64_t position,
                           mesh.FindPosition(process_id));
  const Ints device = mesh.CoordinatesAt(position);
  const Axes axes = MirrorAxes(layout, mesh);
  std::vector<int64_t> group(DeviceCount(axes));
  for (int64_t i = 0; i < std::ssize(group); ++i) {
    group[i] =
        mesh.process_ids()[mesh.PositionAt(DeviceAlong(axes, i, device))];
  }
  return group;
}

int64_t LossGradientDivisor(const Layout& loss, const ProcessMesh& mesh) {
  return DeviceCount(MirrorAxes(loss, mesh));
}

}  // namespace regatta
