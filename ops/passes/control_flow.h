#ifndef REGATTA_OPS_PASSES_CONTROL_FLOW_H_
#define REGATTA_OPS_PASSES_CONTROL_FLOW_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// Runs `simplify` on each region, computes before a loop what does not change
// in it, and drops the operands that no region reads.
absl::Status SimplifyControlFlow(
    ir::Function& function,
    absl::FunctionRef<absl::Status(ir::Function&)> simplify);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_CONTROL_FLOW_H_
