#ifndef REGATTA_AUTO_PARALLEL_STEP_ROW_PICKS_H_
#define REGATTA_AUTO_PARALLEL_STEP_ROW_PICKS_H_

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta {

// `x[arange(rows), i]` is imported as a gather from all rows of x, although
// each row picks from itself. Where the indices' bounds prove that, this turns
// the gather or scatter into one along the row, which splits with the batch.
absl::Status PickWithinRows(ir::Function& function);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_ROW_PICKS_H_
