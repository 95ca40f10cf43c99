#ifndef REGATTA_RUNTIME_STEP_STEP_MEMORY_H_
#define REGATTA_RUNTIME_STEP_STEP_MEMORY_H_

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "auto_parallel/partition/tasks/task_program.h"
#include "auto_parallel/partition/tasks/update_program.h"
#include "runtime/step/rank_part.h"
#include "runtime/step/resident_state.h"
#include "runtime/step/step_bytes.h"

namespace regatta {

// Where one rank keeps all that outlives a program.
class StepMemory {
 public:
  struct Sizes {
    int slots = 0;       // Of the optimizer, for each weight.
    int scalars = 0;     // Float64 numbers for the update.
    int64_t totals = 0;  // Float64 numbers that all ranks sum.
  };

  // `part` outlives it. It allocates nothing: see ResidentState::Allocate.
  StepMemory(const RankPart& part, const UpdatePrograms& updates,
             absl::Span<const Action> actions, const Sizes& sizes);

  Place Of(const StatePort& port) const;
  Place Of(const Port& port, int64_t microbatch,
           TaskVariant variant = {}) const;
  Place totals() const { return totals_; }

  // Of this rank's shard of a value of the step.
  TensorType ShardType(ir::ValueId value) const;

  int64_t scratch_bytes() const { return end_; }
  const StepBytes& usage() const { return usage_; }

 private:
  struct WeightPlaces {
    Place weight;
    Place master;
    Place kept;
    Place gradient;
    std::vector<Place> slots;
  };
  struct GradientPlaces {
    Place summed;
    Place reduced;
  };
  using Key = std::tuple<Port::Kind, int, int, int64_t>;

  static Key KeyOf(const Port& port, int64_t microbatch);

  Place Take(int64_t bytes, int64_t& account);
  Place Keep(const Weight& weight, const std::string& part, int64_t bytes,
             int64_t& account);
  int64_t ShardBytes(DataType dtype, const Layout& layout) const;
  void PlaceTrained(const UpdatePrograms& updates, int index, int slots);
  void PlaceTransients(absl::Span<const Action> actions);

  const RankPart& part_;
  const StepLayout& layout_;
  int64_t end_ = 0;
  StepBytes usage_;

  std::vector<WeightPlaces> weights_;
  std::vector<GradientPlaces> gradients_;
  absl::flat_hash_map<Key, Place> transients_;
  Place scalars_;
  Place sums_;
  Place totals_;
};

// If `status` is a lack of memory, adds what the whole plan needs. Unless
// `is_complete`, the arena is larger than `usage` says.
absl::Status ExplainShortage(const absl::Status& status, const StepBytes& usage,
                             bool is_complete);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STEP_MEMORY_H_
