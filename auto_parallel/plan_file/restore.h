#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_RESTORE_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_RESTORE_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/factors/choose.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/step/step_plan.h"
#include "auto_parallel/step/step_request.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ir/core/module.h"

// From a plan file to the plan itself. store.h goes the other way.

namespace regatta {

// Refuses a plan that has another model's fingerprint.
absl::Status CheckPlanIsFor(const Model& model, const PlanFile& file);

// What `given` sets overrides the file, but for the mesh. Propagation fills in
// only what the file leaves open. See ResolvePins for `other_segments`.
//
// A saved file may meet other ops than it was saved for, after a change of
// dtype, of sizes or of the import. What no longer applies is then left open.
absl::StatusOr<StepPlan> RestorePlan(
    ir::Module module, const PlanFile& file, const StepRequest& given = {},
    absl::Span<const ir::Binding> other_segments = {});

// How propagation must complete the pins of `file`.
Conflicts ConflictsOf(const PlanFile& file);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_RESTORE_H_
