#ifndef REGATTA_OPS_REWRITE_ATTENTION_H_
#define REGATTA_OPS_REWRITE_ATTENTION_H_

#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Makes one op of a matmul, any scaling, up to three masks that add or select,
// a softmax over the last axis and a second matmul. The slices and transposes
// that cut out the heads, and the transpose that joins them, become strides.
void FuseAttention(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_ATTENTION_H_
