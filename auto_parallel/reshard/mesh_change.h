#ifndef REGATTA_AUTO_PARALLEL_RESHARD_MESH_CHANGE_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_MESH_CHANGE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/step.h"

namespace regatta {

// Steps on the old mesh, messages from its processes to those of the new mesh,
// and steps there. Only partial layouts need the steps.
struct MeshChangePlan {
  std::vector<ReshardStep> before;
  Layout sent;
  Layout received;
  std::vector<ReshardStep> after;

  // What the busiest device sends or receives in the messages, at most: a
  // process on both meshes is not sent what it has.
  int64_t message_bytes = 0;

  // For the whole plan.
  int64_t communicated_bytes = 0;
  int64_t peak_bytes_per_device = 0;
};

// The meshes may differ in shape, and share all, some or none of their
// processes. Each element is sent once to each process that needs it.
absl::StatusOr<MeshChangePlan> PlanMeshChange(
    const Layout& from, const ProcessMesh& from_mesh, const Layout& to,
    const ProcessMesh& to_mesh, const ReshardCostModel& model = {});

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_MESH_CHANGE_H_
