#ifndef REGATTA_OPS_AUTODIFF_DIFFERENTIATE_H_
#define REGATTA_OPS_AUTODIFF_DIFFERENTIATE_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/core/function.h"
#include "ir/core/module.h"
#include "ops/autodiff/reach.h"

namespace regatta::ops {

// A forward function and its backward pass.
struct GradientGraph {
  // The forward ops and values keep their indices, and the bindings are the
  // forward function's. The backward ops follow, in the reverse order of the
  // ops that they differentiate. None of them is dead.
  ir::Function function;
  size_t num_forward_ops = 0;
  size_t num_forward_values = 0;

  // For each op, the forward op that it is or differentiates. The `add` that
  // joins a contribution to earlier ones belongs to the op that contributes.
  std::vector<int> forward_ops;

  // For each backward value that is the gradient of a forward value, or a
  // contribution to it, that value. Otherwise kNoValue. Where one value serves
  // several, as it does for the operands of `add`, this is the first.
  std::vector<ir::ValueId> primals;

  // For each forward value, its whole gradient, or kNoValue if it needs none.
  std::vector<ir::ValueId> gradients;

  // For each trainable parameter's value, the Reach of its gradient.
  std::vector<Reach> reached;
};

// Differentiates `loss_scale` times the loss by the trainable parameters, in
// time linear in the function. Parameters may share a name: each then has a
// gradient of its own. An op on the way that has no gradient is refused by
// name.
absl::StatusOr<GradientGraph> Differentiate(const ir::Module& module,
                                            double loss_scale = 1);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_DIFFERENTIATE_H_
