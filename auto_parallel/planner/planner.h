#ifndef REGATTA_AUTO_PARALLEL_PLANNER_PLANNER_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_PLANNER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/report.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/planner/plan_source.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/search/search.h"
#include "auto_parallel/search/shortfall.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/data_type.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ops/autodiff/import_loss.h"
#include "ops/import/import.h"

// From a model to a priced plan, with neither weights nor devices. text.h,
// page.h, summary.h and why.h present the result, and PlanToJson saves it.

namespace regatta {

// What is set is kept. A stored plan gives the rest, or else the search does.
struct PlanOptions {
  PlanSource source{.search = true};
  std::optional<ProcessMesh> mesh;
  std::vector<Pin> pins;

  ops::InputShapes shapes;
  int64_t batch = 0;  // See WithBatch.
  std::optional<DataType> dtype;
  std::optional<bool> fused_attention;

  // A stored plan for training implies this.
  bool train = false;
  ops::LossOptions loss;
  std::optional<int> optimizer_slots;
};

struct InferencePlan {
  ir::Function function;
  Plan plan;

  // Whether more stages follow, whose sizes depend on the data. The search
  // cannot price those, so such a model is planned by propagation.
  bool is_first_segment = false;
};

struct PlannedModel {
  std::variant<InferencePlan, StepPlan> choice;
  std::string model_path;
  PlanFile stored;  // Restoring it gives `choice`.

  Cluster cluster;
  int64_t memory_limit = 0;
  CostReport report;

  std::optional<SearchSummary> search;
  std::optional<Shortfall> shortfall;  // If the search found nothing that fits.

  // On the same devices, at its best. It is absent if it cannot be planned.
  std::optional<CostReport> data_parallel;

  // Until the plan was chosen and priced.
  double planning_seconds = 0;

  const StepPlan* training() const;      // Null for inference.
  const ir::Function& function() const;  // One microbatch's forward pass.
  const Plan& plan() const;              // Of that function.
  bool fits() const { return report.peak_bytes_per_device <= memory_limit; }
};

// A plan that does not fit is not an error.
absl::StatusOr<PlannedModel> PlanModel(const Model& model,
                                       const PlanOptions& options);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_PLANNER_H_
