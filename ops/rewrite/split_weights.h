#ifndef REGATTA_OPS_REWRITE_SPLIT_WEIGHTS_H_
#define REGATTA_OPS_REWRITE_SPLIT_WEIGHTS_H_

#include <functional>
#include <vector>

#include "ir/core/function.h"

namespace regatta::rewrite {

// Whether one of the caller's own ops, which have no OpDef, may run at load.
// Null means that none may.
using RunsAtLoad = std::function<bool(const ir::Op&)>;

// For each value, whether it is a *weight*: one that this rank can compute
// alone from parameters and constants, and that is the same in every step.
std::vector<bool> FindWeights(const ir::Function& function,
                              const RunsAtLoad& runs_at_load = {});

// Moves the ops that compute weights out of `function`, and returns them as a
// function of the parameters. Its outputs become `function`'s parameters.
// Values keep their ids. Constants of one element and large broadcasts
// stay behind, because a fused kernel gets those for free.
ir::Function SplitOffWeights(ir::Function& function,
                             const RunsAtLoad& runs_at_load = {});

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_SPLIT_WEIGHTS_H_
