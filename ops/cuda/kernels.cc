#include "ops/cuda/kernels.h"

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ops/cuda/planners.h"

namespace regatta::cuda {
namespace {

const OpPlanner* FindPlanner(std::string_view type) {
  for (const auto family :
       {ElementPlanners, LinePlanners, SortingPlanners, MatmulPlanners,
        AttentionPlanners, WindowPlanners}) {
    for (const OpPlanner& planner : family()) {
      if (planner.type == type) return &planner;
    }
  }
  return nullptr;
}

// Such as "cuda:conv:fused", where the planner gave only the tier.
Kernel Named(Kernel kernel, std::string_view type) {
  kernel.name =
      absl::StrCat("cuda:", type, kernel.name.empty() ? "" : ":", kernel.name);
  if (kernel.fallback != nullptr) {
    kernel.fallback = std::make_shared<Kernel>(Named(*kernel.fallback, type));
  }
  return kernel;
}

}  // namespace

std::optional<Kernel> PlanBuiltIn(std::string_view type,
                                  const ops::OpView& op) {
  const OpPlanner* planner = FindPlanner(type);
  if (planner == nullptr ||
      (planner->needs_empty_operand && op.inputs[0].num_elements() > 0)) {
    return std::nullopt;
  }
  return Named(planner->plan({type, op.inputs, op.outputs, op.attrs}),
               type.substr(type.find('.') + 1));
}

}  // namespace regatta::cuda
