#ifndef REGATTA_RUNTIME_LOWER_SPLIT_WEIGHTS_H_
#define REGATTA_RUNTIME_LOWER_SPLIT_WEIGHTS_H_

#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

namespace regatta {

// For each value, whether it is a *weight*: one that this rank can compute
// alone from parameters and constants, and that is the same in every step.
std::vector<bool> FindWeights(const ir::Function& function,
                              absl::Span<const ReshardStep> steps);

// Moves the ops that compute weights out of `function`, and returns them as a
// function of the parameters. Its outputs become `function`'s parameters.
// Values keep their ids. Constants of one element and large broadcasts
// stay behind, because a fused kernel gets those for free.
ir::Function SplitOffWeights(ir::Function& function,
                             absl::Span<const ReshardStep> steps);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_SPLIT_WEIGHTS_H_
