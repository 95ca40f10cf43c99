#ifndef REGATTA_OPS_IMPORT_TRAINING_MODE_H_
#define REGATTA_OPS_IMPORT_TRAINING_MODE_H_

#include <cstdint>

#include "ir/core/function.h"

namespace regatta::ops::lowering {

// What the lowerings of one training import are told, and what they find.
struct TrainingMode {
  int64_t seed = 0;

  // The step's number, once an op has asked for it.
  ir::ValueId step = ir::kNoValue;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_TRAINING_MODE_H_
