#ifndef REGATTA_AUTO_PARALLEL_STEP_LAYERS_H_
#define REGATTA_AUTO_PARALLEL_STEP_LAYERS_H_

#include <cstddef>
#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/function.h"

// Where a forward function can be cut, for stages and for recomputation. All of
// it comes from the graph's shape, in linear time.

namespace regatta {

// For each value, whether it depends on both an input and a parameter. Other
// values are cheap to compute again wherever they are needed.
std::vector<bool> FindActivations(const ir::Function& function);

// A layer runs from one place where a single activation is live to the next
// such place that has a matmul or a convolution before it. In a transformer,
// each attention block and each feed-forward block is one. Returns the index of
// the op after each layer's last; the final entry is the number of ops.
std::vector<size_t> FindLayerEnds(const ir::Function& function);

// For each op, whether `policy` or its annotation asks for it to be run again.
std::vector<bool> ChooseRecomputed(const ir::Function& function,
                                   Recompute policy);

// For each op, its chunk, given the index of the op after each chunk's last.
std::vector<int> ChunksFromEnds(absl::Span<const size_t> ends);

// Whether the backward pass always repeats this op, which only relabels or
// spreads its operand, so that no second copy of that is saved.
bool IsAlwaysRecomputed(const ir::Op& op);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_LAYERS_H_
