#include "cli/flags.h"

#include "framework/base/status_macros.h"

DEFINE_bool(json, false,
            "Print one JSON object, and all else to standard error");
DEFINE_string(mesh, "", "The devices, as 2x3 (axes x, y, z, w) or dp=2,tp=3");

namespace regatta::cli {

absl::StatusOr<ProcessMesh> MeshFromFlag() {
  if (FLAGS_mesh.empty()) {
    return absl::InvalidArgumentError(
        "--mesh is needed, such as --mesh=2x2, or --mesh=1 for one device");
  }
  absl::StatusOr<ProcessMesh> mesh = ProcessMesh::Parse(FLAGS_mesh);
  REGATTA_RETURN_IF_ERROR(Annotate(mesh.status(), "--mesh"));
  return mesh;
}

}  // namespace regatta::cli
