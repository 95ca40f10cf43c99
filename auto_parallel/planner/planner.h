#ifndef REGATTA_AUTO_PARALLEL_PLANNER_PLANNER_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_PLANNER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/planner/plan_options.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "ir/passes/pass_manager.h"
#include "ops/import/import.h"

namespace regatta {

// A model for given input sizes is one segment, unless it has sizes that depend
// on its data. See ops::Segment.
struct SegmentPlan {
  StepPlan step;

  // The first so many results are replicated, for PlanNext. The others stay as
  // `step.forward.output_layouts` says, and are the next segment's inputs.
  size_t num_answers = 0;
  std::shared_ptr<const ops::Remainder> rest;  // Null for the last segment.

  std::vector<PinnedValue> pinned;  // By pins or by annotations.

  // See ops::ImportedLoss.
  std::vector<std::string> frozen;
  std::vector<ops::LoraTarget> lora_targets;
};

// The one way from a model to its plans, with neither weights nor devices.
// plan_report.h prices what it gives.
class Planner {
 public:
  // `model` must outlive the planner.
  static absl::StatusOr<Planner> Create(const Model& model,
                                        PlanOptions options);

  // As CompleteOptions gives them. After the first Plan they have the mesh.
  const PlanOptions& options() const { return options_; }

  // Imports the model for the whole batch's `shapes`, and plans its first
  // segment. `observer` sees each pass.
  //
  // The first call decides, and refuses a plan that does not fit if the options
  // have a cluster or a memory limit. Later ones leave the weights, the state
  // and the stages where they are. In training, ops keep their splits where
  // those suit the new sizes. The rest follows by propagation.
  absl::StatusOr<SegmentPlan> Plan(const ops::InputShapes& shapes,
                                   const ir::PassObserver& observer = nullptr);

  // After Plan, for training: the loss in eval mode, as a step of inference
  // that reads the weights where training has them and writes no state. `saved`
  // may be the same model, as it was saved in eval mode.
  absl::StatusOr<SegmentPlan> PlanEvaluation(
      const ops::InputShapes& shapes, const Model* saved = nullptr) const;

  // The segment after `previous`, which gave `answers`.
  absl::StatusOr<SegmentPlan> PlanNext(const SegmentPlan& previous,
                                       absl::Span<const Tensor> answers) const;

  // What Plan gave, to be saved. Planning with it gives exactly that again.
  absl::StatusOr<PlanFile> Store(const SegmentPlan& first) const;

  // A planner of what a check compares with: the same step on one device, in
  // the model's own precision. Call it after Plan.
  Planner Reference() const;

 private:
  Planner(const Model& model, PlanOptions options)
      : model_(&model), options_(std::move(options)) {}

  const Model* model_;
  PlanOptions options_;
  std::shared_ptr<const SegmentPlan> first_;    // Null until Plan.
  std::shared_ptr<const SegmentPlan> checked_;  // Null but for a reference.
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_PLANNER_H_
