#ifndef REGATTA_RUNTIME_STEP_STATE_TENSORS_H_
#define REGATTA_RUNTIME_STEP_STATE_TENSORS_H_

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/partition/tasks/update_program.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ops/optimizer/optimizer.h"
#include "runtime/step/rank_part.h"
#include "runtime/step/rank_step_options.h"
#include "runtime/step/step_memory.h"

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

// The tensors that the ranks hold for a plan. In inference those are only the
// buffers that the model writes.
class StateTensors {
 public:
  // `part` and `memory` outlive it.
  StateTensors(const RankPart& part, const StepMemory& memory,
               const ops::OptimizerOptions& optimizer);

  // What lasts from step to step, each weight before its slots.
  absl::Span<const StateTensor> state() const {
    return all().first(num_state_);
  }

  // The state, and then the gradients and next values, which a run sets.
  absl::Span<const StateTensor> all() const { return tensors_; }

  // The index of one of those, or -1.
  int Find(const std::string& parameter, const std::string& slot) const;

  // Whether this rank holds a shard of `all()[index]`, and that shard.
  bool Holds(int index) const;
  absl::Status SetShard(int index, const Tensor& shard);
  absl::StatusOr<Tensor> GetShard(int index) const;

  // The whole tensor on rank 0. All ranks call it.
  absl::StatusOr<Tensor> Gather(int index) const;

  // Sets the state that has no value yet. See RankStepOptions::weights.
  absl::Status Fill(const WeightLoader& weights);

 private:
  void Add(const Weight& weight, std::string slot, const Layout& held,
           StatePort port);
  TensorType StoredType(int index) const;

  const RankPart& part_;
  const StepMemory& memory_;
  std::vector<StateTensor> tensors_;
  std::vector<StatePort> ports_;
  std::map<std::pair<std::string, std::string>, int> indices_;
  size_t num_state_ = 0;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STATE_TENSORS_H_
