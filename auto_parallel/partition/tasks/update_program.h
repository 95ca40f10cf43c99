#ifndef REGATTA_AUTO_PARALLEL_PARTITION_TASKS_UPDATE_PROGRAM_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_TASKS_UPDATE_PROGRAM_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "ops/optimizer/optimizer.h"

// What a device runs after its last microbatch.

namespace regatta {

struct StatePort {
  enum class Kind : uint8_t {
    kWeight,
    kMaster,
    kKept,          // A statistic as the last whole step left it.
    kSlot,          // The optimizer's `part` of a weight.
    kGradient,      // A weight's whole gradient.
    kGradientPart,  // An index into StepLayout::gradients.
    kScalar,        // A float64: each of UpdatePrograms::Scalars.
    kSums,          // The device's GradientSums.
  };

  Kind kind = Kind::kWeight;
  int index = 0;
  int part = 0;

  auto operator<=>(const StatePort&) const = default;
};

struct StateProgram {
  RankProgram program;
  std::vector<StatePort> inputs;
  std::vector<StatePort> outputs;
};

// One device's part of two sums over all devices.
struct GradientSums {
  double squares = 0;  // Of the gradients that are clipped.

  // Not finite if another gradient is not, or if a statistic has become NaN.
  double others = 0;
};

// What changes from one update to the next.
struct UpdateNumbers {
  int64_t step = 0;
  double learning_rate = 0;
  double gradient_norm = 0;
  double gradient_scale = 1;

  // For each of the layout's weights: how many earlier steps left it alone, and
  // whether this one does.
  absl::Span<const int64_t> skipped_steps;
  std::vector<bool> is_skipped;
};

// One device, and the weights that its stage trains.
class UpdatePrograms {
 public:
  // `layout` and `optimizer` outlive this.
  UpdatePrograms(const StepLayout& layout,
                 const ops::OptimizerOptions& optimizer, int stages, int stage,
                 int64_t position);

  const std::vector<int>& weights() const { return weights_; }

  // Those of a weight's gradients that this stage computes.
  std::vector<int> OwnParts(int weight) const;

  // Sums them, where there are several or none.
  StateProgram Merge() const;

  // Over all devices, each element of each gradient counts once.
  absl::StatusOr<StateProgram> Sum() const;

  // Also keeps the statistics. Until it runs, a step has changed no state.
  absl::StatusOr<StateProgram> Update(bool scales_gradients) const;
  int num_slots() const { return num_slots_; }  // For each weight.
  int num_scalars() const { return num_scalars_; }
  std::vector<double> Scalars(const UpdateNumbers& numbers) const;

  // Derives what ops read from the masters and the kept statistics.
  absl::StatusOr<StateProgram> Publish() const;

 private:
  bool IsFirstCopy(const Weight& weight) const;

  const StepLayout& layout_;
  const ops::OptimizerOptions& optimizer_;
  int stages_;
  int stage_;
  int64_t position_;
  int num_slots_;
  std::vector<int> weights_;
  std::vector<int> statistics_;

  // Weights with one rate and one count of steps share their UpdateScalars. One
  // that may get no gradient has its own, and then whether to skip it.
  std::vector<int> group_leaders_;
  std::vector<int> first_scalars_;  // For each of `weights_`.
  int num_scalars_ = 1;             // The first is the gradient scale.
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_TASKS_UPDATE_PROGRAM_H_
