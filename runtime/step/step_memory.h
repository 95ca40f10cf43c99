#ifndef REGATTA_RUNTIME_STEP_STEP_MEMORY_H_
#define REGATTA_RUNTIME_STEP_STEP_MEMORY_H_

#include <cstdint>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "auto_parallel/partition/tasks/task_program.h"
#include "auto_parallel/partition/tasks/update_program.h"
#include "runtime/step/trainer_memory.h"

namespace regatta {

// What a device's addresses are a multiple of.
inline constexpr int64_t kDeviceAlignment = 256;

// Where one rank keeps all that outlives a program, as offsets in one block.
class StepMemory {
 public:
  static constexpr int64_t kNowhere = -1;

  struct Sizes {
    int slots = 0;       // Of the optimizer, for each weight.
    int scalars = 0;     // Float64 numbers for the update.
    int64_t totals = 0;  // Float64 numbers that all ranks sum.
  };

  StepMemory(const StepLayout& layout, const UpdatePrograms& updates,
             absl::Span<const Action> actions, int stage, Ints device,
             const Sizes& sizes);

  // These give kNowhere for what this rank does not hold.
  int64_t Of(const StatePort& port) const;
  int64_t Of(const Port& port, int64_t microbatch,
             TaskVariant variant = {}) const;
  int64_t totals() const { return totals_; }

  // Of this rank's shard of a value of the step.
  TensorType ShardType(ir::ValueId value) const;

  int64_t bytes() const { return end_; }
  const TrainerMemory& usage() const { return usage_; }

 private:
  struct WeightPlaces {
    int64_t weight = kNowhere;
    int64_t master = kNowhere;
    int64_t kept = kNowhere;
    int64_t gradient = kNowhere;
    std::vector<int64_t> slots;
  };
  struct GradientPlaces {
    int64_t summed = kNowhere;
    int64_t reduced = kNowhere;
  };
  using Key = std::tuple<Port::Kind, int, int, int64_t>;

  static Key KeyOf(const Port& port, int64_t microbatch);

  int64_t Take(int64_t bytes, int64_t& account);
  int64_t ShardBytes(DataType dtype, const Layout& layout) const;
  void PlaceTrained(const UpdatePrograms& updates, int index, int slots);
  void PlaceTransients(absl::Span<const Action> actions);

  const StepLayout& layout_;
  Ints device_;
  int64_t end_ = 0;
  TrainerMemory usage_;

  std::vector<WeightPlaces> weights_;
  std::vector<GradientPlaces> gradients_;
  absl::flat_hash_map<Key, int64_t> transients_;
  int64_t scalars_ = 0;
  int64_t sums_ = 0;
  int64_t totals_ = 0;
};

// If `status` is a lack of memory, adds what the whole plan needs. Unless
// `is_complete`, the arena is larger than `usage` says.
absl::Status ExplainShortage(const absl::Status& status,
                             const TrainerMemory& usage, bool is_complete);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STEP_MEMORY_H_
