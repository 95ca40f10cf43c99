#ifndef REGATTA_OPS_IMPORT_RANDOM_OPS_H_
#define REGATTA_OPS_IMPORT_RANDOM_OPS_H_

#include <cstdint>

#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

// What the core op random_uniform draws from: an int64 vector for each axis,
// and a seed.
struct Counters {
  Values axes;
  int64_t seed = 0;
};

// Those of UniformLike, for a core op that draws numbers of this shape itself.
// Check op.ok() before using them.
Counters FreshCounters(PaddleOp& op, const Shape& shape);

// Numbers in [0, 1), one for each element of `x`.
Value UniformLike(PaddleOp& op, Value x, DataType dtype, int64_t draw);

// Zeroes each element with probability `rate`, and scales up the others. Each
// `draw` of one op has its own mask.
Value Dropout(PaddleOp& op, Value x, double rate, int64_t draw);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_RANDOM_OPS_H_
