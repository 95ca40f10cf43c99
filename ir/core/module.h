#ifndef REGATTA_IR_CORE_MODULE_H_
#define REGATTA_IR_CORE_MODULE_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "ir/core/function.h"

namespace regatta::ir {

// The identity, through which no gradient passes.
inline constexpr std::string_view kStopGradientOp = "stop_gradient";

// The forward pass of a step, with the state that it updates. All shapes are
// static.
struct Module {
  // Without a backward pass and an optimizer, the step is inference.
  bool trains() const { return !trainable.empty(); }

  // Its first outputs are the results. Each other output is the next value of
  // a parameter, and has that parameter's name. Those parameters are its state.
  Function function;

  // The parameters to optimise. If there are any, the one result is the loss.
  std::set<std::string, std::less<>> trainable;

  int num_results = 1;
};

}  // namespace regatta::ir

#endif  // REGATTA_IR_CORE_MODULE_H_
