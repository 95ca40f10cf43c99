#ifndef REGATTA_OPS_IMPORT_TRAINING_H_
#define REGATTA_OPS_IMPORT_TRAINING_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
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

  // Whether all layers are put in eval mode.
  bool is_in_eval_mode = false;

  // Otherwise, whether the layers that no gradient passes through are in
  // training mode. By default, such a layer is refused if that matters.
  std::optional<bool> trains_frozen_layers;

  // The vars that pass no gradient, besides those that the file marks.
  std::optional<std::set<std::string>> stops;

  // The weights to train, and whether the user named them.
  std::set<std::string> trained;
  bool names_trained = false;
  // Those, and any others that the file does not freeze.
  std::set<std::string> trainable;

  int64_t seed = 0;
  std::string step_input;  // The name of the input that random ops read.
};

struct TrainingFunction {
  // Output 0 is the loss, and each other is the next value of a parameter.
  ir::Function function;

  // What each parameter is that an op reads as a running statistic.
  std::map<std::string, std::string> statistics;
};

// Imports in training mode what one output needs, and every write to a
// parameter. Shapes are static throughout.
absl::StatusOr<TrainingFunction> ImportForTraining(
    const Model& model, const InputShapes& shapes,
    const TrainingImport& training, const ImportOptions& options = {});

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_TRAINING_H_
