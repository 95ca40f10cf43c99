#ifndef REGATTA_OPS_REWRITE_GPU_H_
#define REGATTA_OPS_REWRITE_GPU_H_

#include "ops/rewrite/editor.h"

// The rewrites that only a GPU has.

namespace regatta::rewrite {

// A batch norm after a convolution in a half computes in float32, between two
// casts. With its scale and shift rounded instead, the convolution takes it in.
void NarrowBatchNorms(Editor& editor);

// Moves dimension 1 of a convolution's weights to the end, which saves
// reordering them in each run, and gives it the attribute "filters_last".
void MoveFiltersLast(Editor& editor);

// Replaces a mask that shows query i only keys 0 to i by the attribute
// "causal", which is quicker.
void FindCausalMasks(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_GPU_H_
