#ifndef REGATTA_RUNTIME_STEP_STEP_MEMORY_H_
#define REGATTA_RUNTIME_STEP_STEP_MEMORY_H_

#include <cstdint>
#include <map>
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
  // `part` outlives it. It allocates nothing: see ResidentState::Allocate.
  StepMemory(const RankPart& part, const UpdatePrograms& updates,
             absl::Span<const Action> actions);

  DeviceAddress Of(const StatePort& port) const;
  DeviceAddress Of(const Port& port, int64_t microbatch,
                   TaskVariant variant = {}) const;

  // More of the scratch block, for as long as the step runs.
  DeviceAddress Take(int64_t bytes) { return Take(bytes, usage_.saved_bytes); }

  // Of this rank's shard of a value of the step.
  TensorType ShardType(ir::ValueId value) const;

  int64_t scratch_bytes() const { return end_; }
  const StepBytes& usage() const { return usage_; }

 private:
  using Key = std::tuple<Port::Kind, int, int, int64_t>;

  static Key KeyOf(const Port& port, int64_t microbatch);

  DeviceAddress Take(int64_t bytes, int64_t& account);
  void Keep(const StatePort& port, const std::string& part, int64_t bytes,
            int64_t& account);
  int64_t ShardBytes(DataType dtype, const Layout& layout) const;
  void PlaceCache(int index, int64_t bytes);
  void PlaceTrained(const UpdatePrograms& updates, int index);
  void PlaceTransients(absl::Span<const Action> actions);

  const RankPart& part_;
  const StepLayout& layout_;
  int64_t end_ = 0;
  StepBytes usage_;

  std::map<StatePort, DeviceAddress> state_;
  absl::flat_hash_map<Key, DeviceAddress> transients_;
};

// If `status` is a lack of memory, adds what the whole plan needs. Unless
// `is_complete`, the arena is larger than `usage` says.
absl::Status ExplainShortage(const absl::Status& status, const StepBytes& usage,
                             bool is_complete);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STEP_MEMORY_H_
