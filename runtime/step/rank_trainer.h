#ifndef REGATTA_RUNTIME_STEP_RANK_TRAINER_H_
#define REGATTA_RUNTIME_STEP_RANK_TRAINER_H_

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ops/optimizer/optimizer.h"
#include "runtime/device/device.h"
#include "runtime/step/trainer_memory.h"

namespace regatta {

// The slot of a weight that may get no gradient: an int64 scalar that counts
// the steps in which it was not updated. A plan that lacks it means 0.
inline constexpr char kSkippedStepsSlot[] = "skipped steps";

// The slots of what a step has found before its update.
inline constexpr char kGradientSlot[] = "gradient";
inline constexpr char kNextValueSlot[] = "next value";  // Of a statistic.

// A tensor that the ranks hold. The list is the same on every rank, and but for
// `layout`, `stages` and kSkippedStepsSlot the same under every plan.
struct StateTensor {
  std::string parameter;
  std::string slot;  // Of the optimizer. Empty for the parameter itself.
  TensorType type;   // Whole. A weight read as a 16-bit float is float32 here.
  bool changes = true;  // False for a frozen weight.

  // On the plan's mesh, without the stage axis. Each of `stages` holds it, and
  // they agree.
  Layout layout;
  std::vector<int> stages;
};

struct StepResult {
  double loss = 0;           // The same on every rank.
  double gradient_norm = 0;  // Before clipping. 0 unless clipping.

  // False if the loss or a gradient is not finite, or a statistic has become
  // NaN. There is then no update.
  bool applied = true;

  double gradient_scale = 1;        // The ranks hold the gradients without it.
  std::set<std::string> unreached;  // The trained weights that got none.
};

// A gradient, or a shard of it, from what the ranks hold.
Tensor ScaleGradient(const Tensor& held, const StepResult& result);

// One rank's part in training. All ranks of the plan's mesh make the same calls
// to Create, Start, Backward, Update and Step.
class RankTrainer {
 public:
  // `device` outlives the result, and its rank is this one's process id.
  static absl::StatusOr<std::unique_ptr<RankTrainer>> Create(
      const StepPlan& plan, const ops::OptimizerOptions& optimizer,
      Device& device);
  ~RankTrainer();

  // What lasts from step to step, each weight before its slots.
  absl::Span<const StateTensor> state() const;

  // The state, and then the gradients and next values, which Backward sets.
  absl::Span<const StateTensor> tensors() const;

  // The index of one of those, or -1.
  int Find(const std::string& parameter, const std::string& slot) const;

  // Whether this rank holds a shard of `tensors()[index]`, and that shard. All
  // of the state, the optimizer's slots too, is set before Start.
  bool Holds(int index) const;
  absl::Status SetShard(int index, const Tensor& shard);
  absl::StatusOr<Tensor> GetShard(int index) const;

  // Derives the weights that ops read from the state.
  absl::Status Start();

  // `inputs` are the whole batch's, in the order of the inputs of
  // `plan.batches.prologue`, without ops::kStepInput. `step` counts from 0.
  // It changes no state, even if it fails. Values that an op refuses, such as
  // an index that is out of range, give OutOfRange.
  absl::StatusOr<StepResult> Backward(absl::Span<const Tensor> inputs,
                                      int64_t step);

  // Follows a Backward that gave `result`, if that is to be applied.
  absl::Status Update(const StepResult& result, int64_t step,
                      double learning_rate);

  // Both.
  absl::StatusOr<StepResult> Step(absl::Span<const Tensor> inputs, int64_t step,
                                  double learning_rate);

  TrainerMemory memory() const;

 private:
  struct State;
  explicit RankTrainer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_RANK_TRAINER_H_
