#ifndef REGATTA_RUNTIME_SESSION_PLAN_STEP_H_
#define REGATTA_RUNTIME_SESSION_PLAN_STEP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/dist_attr/annotations.h"
#include "auto_parallel/planner/plan_source.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/data_type.h"
#include "framework/io/model.h"
#include "ops/autodiff/import_loss.h"
#include "ops/import/import.h"

namespace regatta {

// All that decides what a training step computes, and where.
struct StepOptions {
  ops::LossOptions loss;

  // What most ops compute in. Trained weights keep float32 masters.
  DataType dtype = DataType::kFloat32;

  // With 0 microbatches, a pipeline gets a few for each stage, if the loss
  // allows that, and anything else gets one.
  StepRequest strategy;
  Annotations annotations;  // The strategy's pins override these.

  // With a stored plan or a search, only the strategy's mesh and pins count.
  PlanSource source;
};

struct PlannedStep {
  StepPlan plan;
  std::vector<std::string> frozen;  // See ops::ImportedLoss.
};

// The forward pass as it is before it is split: in its precision, and with the
// annotations on its ops. `shapes` has the whole batch's sizes.
absl::StatusOr<ops::ImportedLoss> ImportStep(const Model& model,
                                             const ops::InputShapes& shapes,
                                             const StepOptions& options);

// Needs neither weights nor devices, and gives the same result in every
// process. `kind` and `pricing` are for the search and the memory limit.
absl::StatusOr<PlannedStep> PlanStep(
    const Model& model, const ops::InputShapes& shapes,
    const StepOptions& options, DeviceSpec::Kind kind = DeviceSpec::Kind::kCpu,
    const CostOptions& pricing = {});

// Options for which PlanStep gives exactly `plan`, and never searches.
absl::StatusOr<StepOptions> FixPlan(StepOptions options, const StepPlan& plan);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_PLAN_STEP_H_
