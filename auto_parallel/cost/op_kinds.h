#ifndef REGATTA_AUTO_PARALLEL_COST_OP_KINDS_H_
#define REGATTA_AUTO_PARALLEL_COST_OP_KINDS_H_

#include <cstdint>

#include "ir/cluster/cluster.h"
#include "ir/core/function.h"

// What the cost model knows about single core ops.

namespace regatta::cost {

enum class OpKind : uint8_t {
  kConstant,
  kAlias,        // The same bytes under another shape.
  kView,         // Other indices into the same elements.
  kElementwise,  // These and the next three fuse into loops.
  kReduction,
  kGather,
  kJoin,
  kProduct,  // It has FLOPs, as a matmul does.
  kOther,    // A kernel of its own.
};

OpKind KindOf(const ir::Op& op);

// The simple operations, such as additions, for each element of the op's first
// operand or result, whichever is larger.
double OperationsPerElement(const ir::Function& function, const ir::Op& op);

bool IsConvolution(const ir::Op& op);  // Or a gradient of one.

// Whether a CPU runs this op by Winograd's method, with a quarter of the
// multiplications and four times the weights.
bool UsesWinograd(const ir::Function& function, const ir::Op& op);

// How the op fuses, as the kernel compiler has it. It reads only `op`'s values.
ir::OpTraits FusionTraitsOf(OpKind kind, const ir::Function& function,
                            const ir::Op& op);

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_OP_KINDS_H_
