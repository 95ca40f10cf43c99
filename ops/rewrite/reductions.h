#ifndef REGATTA_OPS_REWRITE_REDUCTIONS_H_
#define REGATTA_OPS_REWRITE_REDUCTIONS_H_

#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Threads share a sum by its results. So a large one over the leading axis and
// others, as of a batch's statistics, first keeps that axis, in float64.
void SplitLargeSums(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_REDUCTIONS_H_
