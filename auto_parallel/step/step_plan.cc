#include "auto_parallel/step/step_plan.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "auto_parallel/strategy/mirror.h"

namespace regatta {

StepPlan SingleStagePlan(ir::Module module, Plan plan) {
  const size_t ops = module.function.ops.size();
  ProcessMesh mesh = plan.mesh;
  return {.batches = WholeBatch(std::move(module)),
          .mesh = std::move(mesh),
          .forward = std::move(plan),
          .op_chunks = std::vector<int>(ops),
          .recomputed = std::vector<bool>(ops)};
}

ProcessMesh StageMesh(const ProcessMesh& mesh, int stage_axis, int stage) {
  if (stage_axis < 0) return mesh;
  Shape shape = mesh.shape();
  shape[stage_axis] = 1;
  return *ProcessMesh::Create(
      shape, mesh.SubMesh(stage_axis, stage)->process_ids(), mesh.dim_names());
}

Layout ZeroLayout(const Layout& weight, const ProcessMesh& stage_mesh) {
  Axes spare;
  for (const AxisPart& part : MirrorAxes(weight, stage_mesh)) {
    if (part.size > 1) spare.push_back(part);
  }
  // The first piece that divides evenly, or else the one with most to divide.
  std::vector<DimLayout> dims = weight.dims();
  Piece* best = nullptr;
  std::pair<bool, int64_t> best_fit{false, 1};
  for (DimLayout& dim : dims) {
    for (Piece& piece : dim) {
      const int64_t devices = DeviceCount(piece.axes);
      const bool is_even = piece.size % (devices * DeviceCount(spare)) == 0;
      const std::pair fit{is_even, is_even ? 0 : piece.size / devices};
      if (fit > best_fit) {
        best_fit = fit;
        best = &piece;
      }
    }
  }
  if (best != nullptr) {
    best->axes.insert(best->axes.end(), spare.begin(), spare.end());
  }
  return Layout(std::move(dims));
}

}  // namespace regatta
