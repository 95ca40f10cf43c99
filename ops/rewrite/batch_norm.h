#ifndef REGATTA_OPS_REWRITE_BATCH_NORM_H_
#define REGATTA_OPS_REWRITE_BATCH_NORM_H_

#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Makes a batch norm into elementwise ops, which suit any layout. If its
// statistics are weights, they are one multiplication and one addition, which
// fold into a convolution.
void ExpandBatchNorms(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_BATCH_NORM_H_
