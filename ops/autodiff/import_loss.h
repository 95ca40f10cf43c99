#ifndef REGATTA_OPS_AUTODIFF_IMPORT_LOSS_H_
#define REGATTA_OPS_AUTODIFF_IMPORT_LOSS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/io/model.h"
#include "ir/core/module.h"
#include "ops/autodiff/lora_options.h"
#include "ops/import/import.h"

namespace regatta::ops {

enum class BatchNormMode : uint8_t {
  kDefault,  // Batch statistics, unless the op has `use_global_stats`.
  kTrain,
  kFrozen,
};

// Which mode each layer is in, which saving a model usually loses.
enum class LayerModes : uint8_t {
  kDefault,  // As kTrain, but it refuses where kEvalFrozen would differ.
  kTrain,
  kSaved,       // The file is exact, in `is_test` and in its gradient marks.
  kEvalFrozen,  // Eval mode in the parts that no gradient passes through.
};
inline constexpr std::string_view kLayerModesNames[] = {"default", "train",
                                                        "saved", "eval-frozen"};

// The input of a language model's default loss: for each position, the token
// that follows it, or -100 if that does not count.
inline constexpr char kLabels[] = "labels";

struct LossOptions {
  // Empty for a language model's cross-entropy with kLabels, or another model's
  // only scalar output. Otherwise an output's name,
  // "cross_entropy:OUTPUT,LABELS" or "mse:OUTPUT,LABELS". LABELS may be an
  // input of the model, or else is a new one, which comes after the model's.
  std::string loss;

  // Globs. `trainable` replaces what the file says; `frozen` then takes away.
  std::vector<std::string> trainable;
  std::vector<std::string> frozen;

  BatchNormMode batch_norm = BatchNormMode::kDefault;
  int64_t seed = 0;  // Of dropout.
  LayerModes modes = LayerModes::kDefault;

  // Globs of more values that pass no gradient, or else "none". Either settles
  // a file that has lost its marks.
  std::vector<std::string> stop_gradient;

  // With it, only the factors and `trainable` are trained.
  LoraOptions lora;

  // Whether the loss is for evaluation. It then writes no state, and all layers
  // are in eval mode unless `modes` is kSaved.
  bool evaluates = false;
};

struct ImportedLoss {
  ir::Module module;  // Simplified.

  // "NAME: why", for each parameter that the loss reads and is not optimised.
  std::vector<std::string> frozen;

  std::vector<LoraTarget> lora_targets;  // Sorted by weight.
};

// Imports the model in training mode. `shapes` has the whole batch's sizes, and
// may have those of new labels.
absl::StatusOr<ImportedLoss> ImportLoss(const Model& model,
                                        const InputShapes& shapes,
                                        const LossOptions& options,
                                        const ImportOptions& import = {});

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_IMPORT_LOSS_H_
