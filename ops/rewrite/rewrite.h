#ifndef REGATTA_OPS_REWRITE_REWRITE_H_
#define REGATTA_OPS_REWRITE_REWRITE_H_

#include <vector>

#include "absl/status/status.h"
#include "ir/core/function.h"
#include "ops/rewrite/target.h"

namespace regatta {

// Turns the convolutions and matmuls of a rank's function, and the ops around
// them, into those of ops/rewrite/fused_ops.h. `is_weight` says which values
// are computed at load; ops that fold weights are left for then. Collectives
// keep their order. Without AVX2, this does nothing.
absl::Status RewriteForCpu(ir::Function& function, std::vector<bool> is_weight,
                           KernelSet backend = HostKernelSet());

}  // namespace regatta

#endif  // REGATTA_OPS_REWRITE_REWRITE_H_
