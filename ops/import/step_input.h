#ifndef REGATTA_OPS_IMPORT_STEP_INPUT_H_
#define REGATTA_OPS_IMPORT_STEP_INPUT_H_

#include <string_view>

#include "ir/core/function.h"

namespace regatta::ops {

// The input, an int64 scalar, by which random ops differ from step to step, in
// training and in each segment of inference. Only a function that has random
// ops takes it, as its last. `Import` gives them step 0 instead.
inline constexpr std::string_view kStepInput = "regatta.step";

inline bool TakesStep(const ir::Function& function) {
  return !function.inputs.empty() && function.inputs.back().name == kStepInput;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_STEP_INPUT_H_
