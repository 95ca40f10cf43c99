#ifndef REGATTA_RUNTIME_SESSION_RANK_STATE_H_
#define REGATTA_RUNTIME_SESSION_RANK_STATE_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/lower/profile.h"
#include "runtime/ranks/worker.h"
#include "runtime/session/training_job.h"
#include "runtime/step/rank_step.h"
#include "runtime/step/step_check.h"

namespace regatta {

class LoadedModel;

// A rank's trainer, and the ways in and out for its weights and optimizer
// state. All ranks make the same calls.
class RankState {
 public:
  static absl::StatusOr<std::unique_ptr<RankState>> Load(
      const TrainingJob& job, const WorkerContext& context);

  RankStep& trainer() { return *trainer_; }

  absl::StatusOr<CheckedStep> Step(absl::Span<const Tensor> inputs,
                                   int64_t step, double rate, StepMode mode);

  // The tasks that have run since the last call, if the job is to profile.
  std::vector<TaskProfile> TakeTasks() { return trainer_->TakeProfile(); }

  // Writes what training changes into the folder `checkpoint`.
  absl::Status Save(const std::string& checkpoint, const RunRecord& run);

  // On rank 0, the whole tensor, or nothing if there is none that changes.
  absl::StatusOr<std::vector<Tensor>> Gather(const std::string& parameter,
                                             const std::string& slot);

 private:
  RankState(Communicator& world, StepPlan plan)
      : world_(world), plan_(std::move(plan)) {}

  absl::Status Start(const LoadedModel& model, const TrainingJob& job);
  absl::Status StartReference(const LoadedModel& model, const TrainingJob& job,
                              int threads);
  absl::Status Fill(const LoadedModel& model, const std::string& checkpoint);

  Communicator& world_;
  StepPlan plan_;
  std::unique_ptr<Device> device_;
  std::optional<ResidentState> resident_;
  std::unique_ptr<RankStep> trainer_;

  // For checked steps. Only rank 0 has the reference, in a world of its own.
  ops::OptimizerOptions optimizer_;
  double tolerance_ = 0;
  std::unique_ptr<Communicator> solo_;
  std::unique_ptr<RankState> reference_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RANK_STATE_H_
