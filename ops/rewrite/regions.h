#ifndef REGATTA_OPS_REWRITE_REGIONS_H_
#define REGATTA_OPS_REWRITE_REGIONS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/core/function.h"
#include "ops/rewrite/split_weights.h"

namespace regatta {

// Turns a function into what a step runs, and returns what runs at load.
using FunctionLowering =
    absl::FunctionRef<absl::StatusOr<ir::Function>(ir::Function&)>;

// Lowers the regions of each `if` and `while`, and moves what they would run at
// load into `function`, to be computed with its own weights.
//
// Afterwards a region's inputs are only its carried values. Each read of
// anything else is a parameter of its own, so that it can be packed for its
// reader. The op's operands are the leading ones, then each region's
// parameters.
absl::Status LowerControlFlow(ir::Function& function,
                              const rewrite::RunsAtLoad& runs_at_load,
                              FunctionLowering lower);

}  // namespace regatta

#endif  // REGATTA_OPS_REWRITE_REGIONS_H_
