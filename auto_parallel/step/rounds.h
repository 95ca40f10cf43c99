#ifndef REGATTA_AUTO_PARALLEL_STEP_ROUNDS_H_
#define REGATTA_AUTO_PARALLEL_STEP_ROUNDS_H_

#include <vector>

#include "absl/types/span.h"
#include "ir/core/function.h"

// No microbatch can go past a kCombineOp until all have reached it, and keeping
// their values until then would take the whole batch's memory. So a step makes
// several *rounds* over its microbatches. Each starts again from the inputs,
// and knows what the earlier ones combined.

namespace regatta {

// For each round, which ops it runs. The last gives `results`. A kCombineOp is
// in the round that gives its operand, and its result is known in later ones.
std::vector<std::vector<bool>> CutIntoRounds(
    const ir::Function& function, absl::Span<const ir::ValueId> results);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_ROUNDS_H_
