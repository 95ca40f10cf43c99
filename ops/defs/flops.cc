#include "ops/defs/flops.h"

#include <algorithm>
#include <vector>

#include "ops/defs/attention.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta::ops {

bool HasFlops(const ir::Op& op) {
  const OpDef* def = FindOp(op.type);
  return def != nullptr && def->flops;
}

int64_t FlopsOf(const ir::Function& function, const ir::Op& op) {
  if (!HasFlops(op)) return 0;
  return FindOp(op.type)->flops(
      {function.TypesOf(op.inputs), function.TypesOf(op.outputs), op.attrs});
}

bool IsAttentionPass(const ir::Op& op) {
  return op.type == kAttentionOp || op.type == kAttentionGradOp;
}

double ScoreOperationsOf(const ir::Function& function, const ir::Op& op) {
  const std::vector<TensorType> inputs = function.TypesOf(op.inputs);
  const auto sizes = AttentionSizes::Of(inputs[0].shape, inputs[2].shape);
  // The gradient has the same scores as the forward pass.
  const double scores =
      static_cast<double>(FindOp(kAttentionOp)->flops({inputs, {}, op.attrs})) /
      static_cast<double>(
          std::max<int64_t>(2 * (sizes.depth + sizes.value_depth), 1));
  double each = FindOp("softmax")->properties.operations;
  if (op.attrs.Float("dropout") > 0) {
    each += FindOp("random_uniform")->properties.operations;
  }
  return scores * each;
}

}  // namespace regatta::ops
