#ifndef REGATTA_OPS_IMPORT_SLICE_BOUNDS_H_
#define REGATTA_OPS_IMPORT_SLICE_BOUNDS_H_

#include <optional>
#include <vector>

#include "framework/base/shape.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

// A slice's "starts" and "ends".
struct SliceBounds {
  Ints starts;
  Ints ends;

  // For each start. Set where the slice takes one entry whose place depends on
  // the data, to a vector of that one index. The bounds there are 0 and 1.
  std::vector<std::optional<Value>> indices;
};

// Other bounds that depend on the data are asked for. `dropped` are the axes
// that the result lacks.
SliceBounds ReadSliceBounds(PaddleOp& op, const Ints& axes,
                            const Ints& dropped);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_SLICE_BOUNDS_H_
