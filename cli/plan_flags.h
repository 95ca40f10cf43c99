#ifndef REGATTA_CLI_PLAN_FLAGS_H_
#define REGATTA_CLI_PLAN_FLAGS_H_

// The flags that say where a plan comes from, for `plan`, `run` and `train`.

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/planner/plan_source.h"
#include "auto_parallel/propagate/pins.h"
#include "framework/base/data_type.h"
#include "framework/io/model.h"
#include "gflags/gflags.h"
#include "ops/import/import.h"

DECLARE_string(plan);

namespace regatta::cli {

// `flags`, after the names of these.
std::vector<std::string_view> WithPlanFlags(
    const std::vector<std::string_view>& flags);

// A stored plan gives the mesh and the dtype, unless flags do.
struct PlanFlags {
  PlanSource source;
  ProcessMesh mesh;  // Empty if none is given.
  std::vector<Pin> pins;
  DataType dtype = DataType::kFloat32;
};

absl::StatusOr<PlanFlags> ReadPlanFlags(const Model& model);

absl::StatusOr<ops::InputShapes> ShapesFromFlag();

// Refuses an input whose sizes neither the model nor `shapes` has, and advises
// --shape or the `other_way`.
absl::Status CheckSizesAreKnown(const Model& model,
                                const ops::InputShapes& shapes,
                                std::string_view other_way);

// The files that a command reads for its plan, and so must not replace.
std::vector<std::string> PlanningFiles(const Model& model);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_PLAN_FLAGS_H_
