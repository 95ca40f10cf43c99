#include "ops/cuda/kernels.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ops/cuda/planners.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::cuda {
namespace {

struct Entry {
  std::string_view type;
  Kernel (*plan)(const Request&);
};

constexpr Entry kPlanners[] = {
    {"arg_max", PlanArgBest},
    {"arg_min", PlanArgBest},
    {"avg_pool_grad", PlanPool},
    {"broadcast", PlanView},
    {"concat", PlanConcat},
    {"constant", PlanConstant},
    {"conv", PlanConv},
    {"conv_transpose", PlanConv},
    {"conv_weight_grad", PlanConv},
    {"cumsum", PlanCumsum},
    {"floor_div", PlanBinary},
    {"gather", PlanGather},
    {"gather_elements", PlanGather},
    {"gather_elements_grad", PlanScatter},
    {"gather_grad", PlanScatter},
    {"layer_norm", PlanLayerNorm},
    {"layer_norm_scale_grad", PlanEmptyReduction},
    {"matmul", PlanMatmul},
    {"matmul_weight_grad", PlanMatmul},
    {"matrix_nms", PlanDetections},
    {"max_pool_grad", PlanPool},
    {"multiclass_nms", PlanDetections},
    {"nms", PlanNms},
    {"pad", PlanPad},
    {"pool", PlanPool},
    {"pow", PlanBinary},
    {"random_uniform", PlanRandom},
    {"reduce_max", PlanEmptyReduction},
    {"reduce_min", PlanEmptyReduction},
    {"reduce_prod", PlanEmptyReduction},
    {"reduce_sum", PlanEmptyReduction},
    {"reshape", PlanView},
    {"scatter", PlanScatter},
    {"scatter_elements", PlanScatter},
    {"slice", PlanView},
    {"softmax", PlanSoftmax},
    {"sort_rows", PlanSortRows},
    {"stop_gradient", PlanView},
    {"top_k", PlanTopK},
    {"transpose", PlanView},
    {"true_indices", PlanTrueIndices},
    {"viterbi", PlanViterbi},
    {fused::kAttentionOp, PlanAttention},
    {fused::kConvOp, PlanConv},
    {fused::kConvTransposeOp, PlanConv},
    {fused::kMatmulOp, PlanMatmul},
    {fused::kPoolOp, PlanPool},
};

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
  const Entry* entry = std::ranges::find(kPlanners, type, &Entry::type);
  if (entry == std::end(kPlanners) ||
      (entry->plan == PlanEmptyReduction && op.inputs[0].num_elements() > 0)) {
    return std::nullopt;
  }
  return Named(entry->plan({type, op.inputs, op.outputs, op.attrs}),
               type.substr(type.find('.') + 1));
}

}  // namespace regatta::cuda
