#ifndef REGATTA_RUNTIME_RANKS_STATE_CHECKPOINT_H_
#define REGATTA_RUNTIME_RANKS_STATE_CHECKPOINT_H_

// Between a checkpoint's folder and the state that a step of `plan` changes.
// All ranks call these.

#include <string>

#include "absl/status/status.h"
#include "auto_parallel/step/step_plan.h"
#include "ops/collective/communicator.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/step/rank_step.h"

namespace regatta {

absl::Status SaveState(const RankStep& step, const StepPlan& plan,
                       const std::string& checkpoint, const RunRecord& run,
                       Communicator& world);

// Sets all of the state. What no run has changed comes
// from `weights`.
absl::Status RestoreState(RankStep& step, const StepPlan& plan,
                          const std::string& checkpoint,
                          const WeightLoader& weights, int rank);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_STATE_CHECKPOINT_H_
