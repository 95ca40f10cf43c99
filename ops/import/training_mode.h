#ifndef REGATTA_OPS_IMPORT_TRAINING_MODE_H_
#define REGATTA_OPS_IMPORT_TRAINING_MODE_H_

#include <cstdint>
#include <map>
#include <optional>

#include "ir/core/function.h"

namespace regatta::ops::lowering {

// What the lowerings of one training import are told, and what they find.
struct TrainingMode {
  // See TrainingImport.
  std::optional<bool> batch_statistics;
  bool is_exact = false;
  int64_t seed = 0;

  // False for a file that stops every gradient, as one saved under `no_grad`.
  bool honours_stop_gradient = true;

  // The step's number, once an op has asked for it.
  ir::ValueId step = ir::kNoValue;

  // For each value that batch norm reads as a statistic, its newest contents.
  std::map<ir::ValueId, ir::ValueId> statistics;
  // For each of those contents, and each view, the value that it began as.
  std::map<ir::ValueId, ir::ValueId> first_values;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_TRAINING_MODE_H_
