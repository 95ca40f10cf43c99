#ifndef REGATTA_BENCHMARKS_COST_MODEL_TRIAL_H_
#define REGATTA_BENCHMARKS_COST_MODEL_TRIAL_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/report.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/step_plan.h"
#include "benchmarks/cost_model/workloads.h"
#include "ops/collective/communicator.h"

namespace regatta::benchmarks {

// One plan of a workload, which outlives it.
struct Trial {
  const Workload* workload = nullptr;
  std::string name;
  std::variant<Plan, StepPlan> plan;
};

absl::StatusOr<Trial> PlanTrial(const Workload& workload, const Recipe& recipe);

inline constexpr std::string_view kSearched = "searched";
absl::StatusOr<Trial> SearchTrial(const Workload& workload,
                                  const Cluster& cluster);

// Tells different plans of one workload apart.
std::string Describe(const Trial& trial);

absl::StatusOr<CostReport> Predict(const Trial& trial, const Cluster& cluster);

// One rank's part in a trial, with made-up weights and inputs.
struct LoadedTrial {
  std::function<absl::Status()> step;

  // What the rank has allocated. It does not tell buffers from the rest of its
  // arena, and is complete only after a step.
  std::function<MemoryBreakdown()> memory;
};

// All ranks call this. `trial` and `world` outlive the result.
absl::StatusOr<LoadedTrial> Load(const Trial& trial, Communicator& world,
                                 int threads);

}  // namespace regatta::benchmarks

#endif  // REGATTA_BENCHMARKS_COST_MODEL_TRIAL_H_
