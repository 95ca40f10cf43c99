#ifndef REGATTA_RUNTIME_SESSION_SHARED_PLAN_H_
#define REGATTA_RUNTIME_SESSION_SHARED_PLAN_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/planner/plan_source.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "runtime/session/compile.h"

// A session plans once, for its first input sizes, and its ranks follow that.

namespace regatta {

// `pins` override a stored plan. The search cannot price the segments that
// follow, so a model that has some is planned by propagation.
absl::StatusOr<Plan> ChoosePlan(const SegmentToPlan& segment,
                                const PlanSource& source,
                                const ProcessMesh& mesh,
                                const SearchOptions& options,
                                absl::Span<const Pin> pins);

struct SharedPlan {
  PlanFile first;
  std::map<std::string, std::string> weights;  // Their layouts, by name.

  static absl::StatusOr<SharedPlan> Of(const SegmentToPlan& segment,
                                       const Plan& plan);

  // For the first sizes, exactly the plan. For others the weights stay where
  // they are, and the rest follows by propagation.
  absl::StatusOr<Plan> For(const SegmentToPlan& segment) const;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_SHARED_PLAN_H_
