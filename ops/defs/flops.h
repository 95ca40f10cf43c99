#ifndef REGATTA_OPS_DEFS_FLOPS_H_
#define REGATTA_OPS_DEFS_FLOPS_H_

#include <cstdint>

#include "ir/core/function.h"

namespace regatta::ops {

// Whether the op is a product, as a matmul or a convolution is.
bool HasFlops(const ir::Op& op);

// Two for each multiply-add of a product. Other ops have 0, even with regions.
int64_t FlopsOf(const ir::Function& function, const ir::Op& op);

// Whether the op is attention or its gradient.
bool IsAttentionPass(const ir::Op& op);

// What such an op does beside its products, in the units of
// OpProperties::operations: a softmax of the scores, and any dropout.
double ScoreOperationsOf(const ir::Function& function, const ir::Op& op);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_FLOPS_H_
