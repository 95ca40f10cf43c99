#ifndef REGATTA_OPS_PASSES_ROW_PICKS_H_
#define REGATTA_OPS_PASSES_ROW_PICKS_H_

#include <vector>

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// `x[arange(rows), i]` is imported as a gather from all rows of x, although
// each row picks from itself. Where the indices' bounds prove that, this turns
// the gather or scatter into one along the row, which splits with the batch.
// It does so only for the tensors that `is_activation` marks.
absl::Status PickWithinRows(ir::Function& function,
                            const std::vector<bool>& is_activation);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_ROW_PICKS_H_
