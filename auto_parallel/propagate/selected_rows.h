#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_SELECTED_ROWS_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_SELECTED_ROWS_H_

#include <vector>

#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

namespace regatta {

// Rows that are gathered from a split batch, as an expert's are, would end up
// on every device. These pins deal them out again over the batch's axes. There
// are none if the function has no matmul or convolution to share.
std::vector<PinnedValue> DealSelectedRows(const ir::Function& function,
                                          const Plan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_SELECTED_ROWS_H_
