#ifndef REGATTA_CLI_PLANNING_H_
#define REGATTA_CLI_PLANNING_H_

// What `regatta plan` and Python's `plan` share.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/planner/planner.h"
#include "cli/output.h"
#include "framework/io/model.h"

namespace regatta::cli {

struct PlanRequest {
  PlanOptions options;
  std::optional<std::string> why;
};

// The names of the flags that make one.
std::vector<std::string_view> PlanRequestFlags();
absl::StatusOr<PlanRequest> PlanRequestFromFlags(const Model& model);

// A given plan is priced whatever it needs, unless the user sets a limit. Any
// other must fit.
absl::Status CheckPlanFits(const PlannedModel& planned,
                           const PlanRequest& request);

// Returns the report for people. Fills `summary` too, unless it is null.
absl::StatusOr<std::string> ExplainPlan(const PlannedModel& planned,
                                        const PlanRequest& request,
                                        Json* summary);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_PLANNING_H_
