#ifndef REGATTA_RUNTIME_SESSION_WEIGHT_RULES_H_
#define REGATTA_RUNTIME_SESSION_WEIGHT_RULES_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "framework/io/model.h"
#include "ops/optimizer/optimizer.h"

namespace regatta {

// Weights' own options, by name or glob. The last that matches counts.
struct WeightRules {
  std::vector<std::pair<std::string, double>> rate_scales;
  std::vector<std::pair<std::string, ops::Regularizer>> regularizers;
  std::vector<std::string> unclipped;
  std::vector<std::string> undecayed;
};

// Adds them to `optimizer.weights`, with any `need_clip` that the model's file
// records. A glob that matches none of `parameters` is an error.
absl::Status ApplyWeightRules(const WeightRules& rules, const Model& model,
                              const std::vector<ModelTensor>& parameters,
                              ops::OptimizerOptions& optimizer);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_WEIGHT_RULES_H_
