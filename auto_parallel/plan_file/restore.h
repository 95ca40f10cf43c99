#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_RESTORE_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_RESTORE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ir/core/module.h"
#include "ops/import/import.h"

// From a stored plan to the plan itself. store.h goes the other way.

namespace regatta {

// Refuses a plan that has another model's fingerprint.
absl::Status CheckPlanIsFor(const Model& model, const PlanFile& stored);

// `shapes`, where `batch`, unless it is 0, is the first size of each input that
// leaves that open.
absl::StatusOr<ops::InputShapes> WithBatch(const Model& model,
                                           ops::InputShapes shapes,
                                           int64_t batch);

// The module of the training step that `stored` is for: its sizes, loss and
// dtype.
absl::StatusOr<ir::Module> ImportStoredLoss(const Model& model,
                                            const PlanFile& stored);

// What a pin may name in some stage of the model.
std::vector<ir::Binding> NamesInAllStages(const Model& model);

// `pins` override the stored plan. See ResolvePins for `other_segments`.
absl::StatusOr<Plan> RestoreInference(
    const ir::Function& function, const PlanFile& stored,
    absl::Span<const Pin> pins = {},
    absl::Span<const ir::Binding> other_segments = {});

absl::StatusOr<StepPlan> RestoreTraining(ir::Module module,
                                         const PlanFile& stored,
                                         absl::Span<const Pin> pins = {});

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_RESTORE_H_
