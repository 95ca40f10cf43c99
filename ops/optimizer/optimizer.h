#ifndef REGATTA_OPS_OPTIMIZER_OPTIMIZER_H_
#define REGATTA_OPS_OPTIMIZER_OPTIMIZER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"

namespace regatta::ops {

class Builder;

enum class OptimizerKind : uint8_t { kSgd, kMomentum, kAdam, kAdamW };

// Adds `factor` times the weight, or its sign, to the clipped gradient.
struct Regularizer {
  enum class Kind : uint8_t { kL1, kL2 };

  Kind kind = Kind::kL2;
  double factor = 0;
};

// What Paddle's ParamAttr says of one weight.
struct WeightOptions {
  double rate_scale = 1;  // It scales AdamW's decay too.

  // In place of the optimizer's L2 decay, but beside AdamW's.
  std::optional<Regularizer> regularizer;

  // If not, its gradient is no part of the global norm either.
  bool is_clipped = true;

  // If not, `weight_decay` leaves it alone. Its regularizer still applies.
  bool is_decayed = true;
};

// As Paddle's optimizers mean them.
struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::kAdamW;
  double momentum = 0.9;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  // Decoupled for AdamW, and otherwise L2.
  double clip_norm = 0;     // The largest global norm, or 0 for no clipping.

  // A weight without a gradient is not updated. After `clear_grad()`, one that
  // has ever had a gradient has zeros instead. This takes those away, as
  // `clear_grad(set_to_zero=False)` does.
  bool release_gradients = false;

  // Whether the global norm is computed even where nothing is clipped.
  bool reports_norm = false;

  std::map<std::string, WeightOptions> weights;  // Others have the defaults.
};

WeightOptions OptionsOfWeight(const OptimizerOptions& options,
                              const std::string& name);

// With Paddle's defaults, of which only AdamW's decay of 0.01 differs by kind.
OptimizerOptions DefaultOptimizer(OptimizerKind kind);

// "sgd", "momentum", "adam" or "adamw".
std::string_view OptimizerName(OptimizerKind kind);
absl::StatusOr<OptimizerKind> ParseOptimizerKind(std::string_view name);

// A number of OptimizerOptions. Flags, keywords and messages to the ranks go
// through these, so that they need no list of their own.
struct OptimizerField {
  std::string_view name;  // The member's, which is also the flag's.
  double OptimizerOptions::* value;
  std::string_view help;  // With the default.
};
absl::Span<const OptimizerField> OptimizerFields();

// The optimizers that read `field`, or else all, such as "adam or adamw".
std::string OptimizerNames(std::string_view field = "");

// Refuses a field that the user gave and that this optimizer would ignore.
absl::Status CheckFieldsAreRead(
    OptimizerKind kind, absl::FunctionRef<bool(std::string_view)> is_given);

// Whether each number is in its range.
absl::Status CheckOptimizer(const OptimizerOptions& options);

// What the optimizer keeps for each weight, such as "moment1". Each has the
// weight's type, and starts at zero.
std::vector<std::string> OptimizerSlots(const OptimizerOptions& options);

// The scalars that change from step to step. `step` counts the weight's earlier
// updates, and `learning_rate` is its own. The gradients' `global_norm` is read
// only when clipping.
std::vector<double> UpdateScalars(const OptimizerOptions& options, int64_t step,
                                  double learning_rate, double global_norm);

// Emits one weight's update in elementwise ops. `scalars` hold UpdateScalars in
// the weight's dtype. Returns the new weight, and then the new slots.
ir::ValueIds EmitUpdate(Builder& builder, const OptimizerOptions& options,
                        absl::Span<const ir::ValueId> scalars,
                        ir::ValueId weight, ir::ValueId gradient,
                        absl::Span<const ir::ValueId> slots,
                        const WeightOptions& own = {});

}  // namespace regatta::ops

#endif  // REGATTA_OPS_OPTIMIZER_OPTIMIZER_H_
