#ifndef REGATTA_BENCHMARKS_COST_MODEL_WORKLOADS_H_
#define REGATTA_BENCHMARKS_COST_MODEL_WORKLOADS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/module.h"

namespace regatta::benchmarks {

struct Recipe {
  std::string name;
  StepRequest strategy;  // Inference takes only its mesh and pins.
};

// A model small enough to run many times, and the usual ways to split it.
struct Workload {
  std::string model;
  bool is_training = false;
  ir::Module module;
  std::vector<Recipe> recipes;
};

// Writes the models' programs under `folder`.
absl::StatusOr<std::vector<Workload>> MakeWorkloads(int ranks,
                                                    const std::string& folder);

}  // namespace regatta::benchmarks

#endif  // REGATTA_BENCHMARKS_COST_MODEL_WORKLOADS_H_
