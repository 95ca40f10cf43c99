#include "auto_parallel/planner/saved_masks.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ops/passes/attention_pattern.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

// A learned bias has more than two numbers, and stays a weight.
bool IsMask(const Tensor& tensor) {
  std::set<double> seen;
  for (const double number : tensor.ToDoubles()) {
    seen.insert(number);
    if (seen.size() > 2) return false;
  }
  return seen.size() == 2;
}

}  // namespace

absl::Status ReadSavedMasks(const Model& model, ir::Function& function) {
  const std::vector<ir::Binding> masks = ops::MaskWeights(function);
  if (masks.empty() || model.weights_path.empty()) return absl::OkStatus();
  REGATTA_ASSIGN_OR_RETURN(const std::vector<NamedTensor> weights,
                           MapWeights(model));
  for (const ir::Binding& mask : masks) {
    const auto saved =
        std::ranges::find(weights, mask.name, &NamedTensor::name);
    if (saved == weights.end() ||
        saved->tensor.type() != function.TypeOf(mask.value)) {
      continue;
    }
    Tensor aligned = saved->tensor.Clone();
    if (!IsMask(aligned)) continue;
    function.ops.insert(function.ops.begin(),
                        {.type = "constant",
                         .outputs = {mask.value},
                         .attrs = {{"value", std::move(aligned)}}});
    std::erase_if(function.parameters, [&](const ir::Binding& weight) {
      return weight.value == mask.value;
    });
  }
  return ops::Simplify(function);
}

}  // namespace regatta
