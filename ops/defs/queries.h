#ifndef REGATTA_OPS_DEFS_QUERIES_H_
#define REGATTA_OPS_DEFS_QUERIES_H_

#include <string_view>

#include "framework/base/tensor.h"
#include "ir/cluster/cluster.h"
#include "ir/core/function.h"
#include "ops/defs/properties.h"  // IWYU pragma: export

// What an op's definition says of one use of it. An op without a definition,
// such as control flow or a collective, has the default properties.

namespace regatta::ops {

const OpProperties& PropertiesOf(std::string_view type);
inline const OpProperties& PropertiesOf(const ir::Op& op) {
  return PropertiesOf(op.type);
}
inline OpKind KindOf(const ir::Op& op) { return PropertiesOf(op).kind; }

// The value of a constant, or null for any other op.
const Tensor* ConstantValue(const ir::Op& op);

// OpProperties::failure, for the dtypes that the op has here.
Failure FailureOf(const ir::Function& function, const ir::Op& op);

// OpProperties::operations, for the attributes that the op has here. It is 0
// for an op that has FLOPs.
double OperationsPerElement(const ir::Op& op);

// How the op fuses. One with regions is a barrier, and one that the kernel
// compiler cannot do exactly is opaque.
ir::OpTraits FusionTraits(const ir::Function& function, const ir::Op& op);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_QUERIES_H_
