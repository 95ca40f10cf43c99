#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_PLAN_FILE_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_PLAN_FILE_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "framework/base/shape.h"
#include "ir/core/function.h"

namespace regatta {

// A plan as it is stored: a pin on every tensor that the model names. Those
// names outlive changes to how ops are lowered, and a person can edit them.
struct StoredPlan {
  std::string model_fingerprint;
  ProcessMesh mesh;
  std::map<std::string, Shape> input_shapes;
  std::vector<Pin> pins;
};

// `later_pins` are stored too, for the stages that follow `function`.
absl::Status WritePlan(const std::string& path, const ir::Function& function,
                       const Plan& plan, std::string_view model_fingerprint,
                       absl::Span<const Pin> later_pins = {});

absl::StatusOr<StoredPlan> ReadPlan(const std::string& path);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_PLAN_FILE_H_
