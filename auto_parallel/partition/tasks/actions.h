#ifndef REGATTA_AUTO_PARALLEL_PARTITION_TASKS_ACTIONS_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_TASKS_ACTIONS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "ir/core/function.h"

namespace regatta {

// One thing that every device of a stage does in a step.
struct Action {
  enum class Kind : uint8_t { kRun, kSend, kReceive, kWait };

  Kind kind = Kind::kRun;
  int64_t microbatch = 0;
  int task = 0;  // For kRun.

  // For the others. A message is started once and waited for once.
  int message = 0;
  ir::ValueId value = ir::kNoValue;
  int other_stage = 0;

  int round = 0;
};

// A stage's tasks in 1F1B order, round after round, with its messages between
// them. All stages start messages in one order, that of a simulated step, so
// they match, and cannot deadlock even where a send lasts until it is received.
absl::StatusOr<std::vector<Action>> StageActions(const StepLayout& layout,
                                                 int stages, int stage,
                                                 int64_t microbatches);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_TASKS_ACTIONS_H_
