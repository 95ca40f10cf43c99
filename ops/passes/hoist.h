#ifndef REGATTA_OPS_PASSES_HOIST_H_
#define REGATTA_OPS_PASSES_HOIST_H_

#include <vector>

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// For each value, whether it is known before any weight is read. What batch
// norm computes never counts: each microbatch may have its own.
std::vector<bool> FindDataValues(const ir::Function& function);

bool IsBranching(const ir::Op& op);  // An `if`.
bool IsOfBatchNorm(const ir::Op& op);

// Moves out of each `if` what all microbatches may have to agree on: counts
// over the data, and, if the predicate depends on the weights, plain sums.
absl::Status HoistFromBranches(ir::Function& function);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_HOIST_H_
