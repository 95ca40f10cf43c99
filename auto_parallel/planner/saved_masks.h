#ifndef REGATTA_AUTO_PARALLEL_PLANNER_SAVED_MASKS_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_SAVED_MASKS_H_

#include "absl/status/status.h"
#include "framework/io/model.h"
#include "ir/core/function.h"

namespace regatta {

// A mask that a model keeps in a buffer is a weight, so nothing shows that it
// is causal. This reads such buffers, and makes constants of them. `function`
// is simplified, writes no state, and has not had attention recognised.
absl::Status ReadSavedMasks(const Model& model, ir::Function& function);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_SAVED_MASKS_H_
