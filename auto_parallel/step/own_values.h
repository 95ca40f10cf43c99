#ifndef REGATTA_AUTO_PARALLEL_STEP_OWN_VALUES_H_
#define REGATTA_AUTO_PARALLEL_STEP_OWN_VALUES_H_

#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/step/microbatch.h"
#include "ir/core/function.h"

// A value is a microbatch's *own* if another microbatch may have another.

namespace regatta {

// For each value, whether it is, given that only these `sources` are.
std::vector<bool> FindOwnValues(const ir::Function& function,
                                absl::Span<const ir::ValueId> sources);

// The parameters that each microbatch updates from its rows, in turn: batch
// norm's running statistics. All other state changes once a step.
ir::ValueIds RunningStatistics(const Microbatches& batches);

// Those, and the inputs that hold rows.
ir::ValueIds OwnSources(const Microbatches& batches);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_OWN_VALUES_H_
