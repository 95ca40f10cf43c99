#ifndef REGATTA_OPS_IMPORT_TRAINING_H_
#define REGATTA_OPS_IMPORT_TRAINING_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ops/import/import.h"

namespace regatta::ops {

enum class Criterion : uint8_t { kNone, kCrossEntropy, kMeanSquaredError };

struct TrainingImport {
  // Of the model. Without a criterion, it is the loss.
  ModelTensor output;
  Criterion criterion = Criterion::kNone;
  std::string labels;
  // Of cross-entropy, as in Paddle. By default they follow from the model.
  std::optional<int64_t> class_axis;
  std::optional<bool> use_softmax;

  // Whether batch norm uses the batch's statistics. By default it does unless
  // the op has `use_global_stats`.
  std::optional<bool> batch_statistics;

  // Whether each op's `is_test`, and the gradient marks, hold as they stand.
  bool is_exact = false;

  int64_t seed = 0;
  std::string step_input;  // The name of the input that random ops read.
};

struct TrainingFunction {
  // Output 0 is the loss, and the others are the next running statistics.
  ir::Function function;

  // What each parameter is that batch norm reads as a statistic.
  std::map<std::string, std::string> statistics;
};

// Imports what one output needs in training mode, whatever `is_test` says, with
// the file's `stop_gradient` on activations. Shapes are static throughout.
absl::StatusOr<TrainingFunction> ImportForTraining(
    const Model& model, const InputShapes& shapes,
    const TrainingImport& training, const ImportOptions& options = {});

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_TRAINING_H_
