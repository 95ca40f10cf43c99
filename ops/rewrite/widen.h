#ifndef REGATTA_OPS_REWRITE_WIDEN_H_
#define REGATTA_OPS_REWRITE_WIDEN_H_

#include "ir/core/function.h"

namespace regatta::rewrite {

// Makes the ops whose kernels or rewrites need float32 compute in it, between
// casts, where they had float16 or bfloat16. Values keep their ids. With
// `skip_roundings`, a result that only one op reads, and smoothly, reaches that
// op unrounded, so that a product can still take in its bias and activation.
// With `multiplies_bfloat16`, what a product reads is rounded all the same.
void WidenHalves(ir::Function& function, bool skip_roundings,
                 bool multiplies_bfloat16 = false);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_WIDEN_H_
