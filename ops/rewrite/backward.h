#ifndef REGATTA_OPS_REWRITE_BACKWARD_H_
#define REGATTA_OPS_REWRITE_BACKWARD_H_

#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Writes the gradients of softmax and layer norm in ops that fuse, and a
// weight's gradient as a matmul.
void ExpandGradients(Editor& editor);

// Adds an embedding's gradient straight into what it is summed with, such as
// the gradient of a tied output head.
void FuseRowSums(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_BACKWARD_H_
