#include "ops/import/broadcasting.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// Appends dimensions of size 1, so that x's first lines up with `axis`.
Value AlignAt(Value x, int64_t axis, int64_t rank) {
  Shape shape = x.shape();
  while (!shape.empty() && shape.back() == 1 &&
         axis + std::ssize(shape) > rank) {
    shape.pop_back();
  }
  while (axis + std::ssize(shape) < rank) shape.push_back(1);
  return Reshape(x, shape);
}

// A float wins over an integer, and else the wider type. A scalar gives way to
// a tensor of the same kind.
DataType Promote(Value x, Value y) {
  const bool same_kind = IsFloat(x.dtype()) == IsFloat(y.dtype()) &&
                         IsInteger(x.dtype()) == IsInteger(y.dtype());
  if (same_kind && (x.rank() == 0) != (y.rank() == 0)) {
    return x.rank() == 0 ? y.dtype() : x.dtype();
  }
  return std::max(x.dtype(), y.dtype());
}

}  // namespace

std::pair<Value, Value> ReadOperands(PaddleOp& op) {
  Value x = op.Input("x");
  Value y = op.Input("y");
  const DataType dtype = Promote(x, y);
  x = Cast(x, dtype);
  y = Cast(y, dtype);
  const int64_t axis = op.Int("axis", -1);
  if (axis == -1 || x.rank() == y.rank()) return {x, y};
  const int64_t rank = std::max(x.rank(), y.rank());
  Value& lower = x.rank() < y.rank() ? x : y;
  if (axis >= 0 && axis <= rank) lower = AlignAt(lower, axis, rank);
  if (axis < 0 || axis > rank - lower.rank()) op.Refuse("axis");
  return {x, y};
}

}  // namespace regatta::ops::lowering
