#ifndef REGATTA_OPS_IMPORT_BROADCASTING_H_
#define REGATTA_OPS_IMPORT_BROADCASTING_H_

#include <utility>

#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

// The inputs x and y of an elementwise op, in one dtype and aligned as in
// NumPy. Paddle's older ops align the one of lower rank at their `axis`.
std::pair<Value, Value> ReadOperands(PaddleOp& op);

template <Value (*Function)(Operand, Operand)>
void LowerBinary(PaddleOp& op) {
  const auto [x, y] = ReadOperands(op);
  op.Set(Function(x, y));
}

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_BROADCASTING_H_
