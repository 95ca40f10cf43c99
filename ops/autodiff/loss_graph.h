#ifndef REGATTA_OPS_AUTODIFF_LOSS_GRAPH_H_
#define REGATTA_OPS_AUTODIFF_LOSS_GRAPH_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "ir/core/function.h"
#include "ops/import/step_input.h"  // IWYU pragma: export

namespace regatta::ops {

// The identity, through which no gradient passes.
inline constexpr std::string_view kStopGradientOp = "stop_gradient";

// The forward pass of a training step. All shapes are static.
struct LossGraph {
  // Output 0 is the loss, a scalar. Each other output is the next value of a
  // running statistic, and has that parameter's name.
  ir::Function function;

  // The parameters to optimise.
  std::set<std::string, std::less<>> trainable;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_LOSS_GRAPH_H_
