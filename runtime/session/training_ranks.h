#ifndef REGATTA_RUNTIME_SESSION_TRAINING_RANKS_H_
#define REGATTA_RUNTIME_SESSION_TRAINING_RANKS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/lower/profile.h"
#include "runtime/ranks/worker_pool.h"
#include "runtime/session/rank_memory.h"
#include "runtime/session/training_job.h"
#include "runtime/step/step_check.h"

namespace regatta {

// The calls that the ranks of a pool answer with their RankState.
class TrainingRanks {
 public:
  explicit TrainingRanks(std::unique_ptr<WorkerPool> pool)
      : pool_(std::move(pool)) {}

  absl::Status Load(const TrainingJob& job);

  // These follow Load.
  absl::StatusOr<CheckedStep> Step(absl::Span<const Tensor> batch, int64_t step,
                                   double rate, StepMode mode);
  absl::Status Save(const std::string& checkpoint, const RunRecord& run);
  absl::StatusOr<std::vector<RankMemory>> Memory();

  // Nothing for a tensor that the ranks lack, or that training does not change.
  absl::StatusOr<std::optional<Tensor>> Fetch(const std::string& parameter,
                                              const std::string& slot = "");

  // Rank 0's in the last step, if the job is to profile.
  const std::vector<TaskProfile>& tasks() const { return tasks_; }

 private:
  std::vector<TaskProfile> tasks_;
  std::unique_ptr<WorkerPool> pool_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_TRAINING_RANKS_H_
