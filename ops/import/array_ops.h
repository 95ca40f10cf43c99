#ifndef REGATTA_OPS_IMPORT_ARRAY_OPS_H_
#define REGATTA_OPS_IMPORT_ARRAY_OPS_H_

#include "ops/import/paddle_op.h"

namespace regatta::ops::lowering {

// A .pdmodel's `slice` also takes items of a tensor array.
void LowerSliceOfArray(PaddleOp& op);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_ARRAY_OPS_H_
