#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_GRADIENT_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_GRADIENT_H_

#include "absl/types/span.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "ops/defs/signature.h"

namespace regatta::spmd {

// The signature of the op that takes `forward`'s operands and the gradients of
// its `results`, and gives the gradients of its `operands`.
//
// The loops are the same. A gradient is summed over each loop that it lacks, so
// splitting such a loop leaves it partial: that is MindSpore's mirror op.
ops::Signature GradientSignature(const Description& forward,
                                 absl::Span<const int> operands,
                                 absl::Span<const int> results);

}  // namespace regatta::spmd

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_GRADIENT_H_
