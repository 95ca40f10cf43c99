#ifndef REGATTA_RUNTIME_TRAIN_TRAINER_H_
#define REGATTA_RUNTIME_TRAIN_TRAINER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "ops/optimizer/optimizer.h"
#include "ops/optimizer/schedule.h"
#include "runtime/checkpoint/export.h"
#include "runtime/device/open_device.h"
#include "runtime/executor/profile.h"
#include "runtime/launch/worker_pool.h"
#include "runtime/session/loaded_model.h"
#include "runtime/train/rank_memory.h"
#include "runtime/train/step_plan.h"

namespace regatta {

struct CheckpointOptions {
  std::string folder;   // Empty for no checkpoints.
  int64_t every = 100;  // Steps. 0 saves only when Train returns.
  int keep = 2;         // 0 keeps all.
};

struct TrainerOptions {
  StepOptions step;  // Its loss's seed also shuffles.

  // Rows in a step, over all ranks and microbatches. 0 means the size that the
  // model was saved with, or else 32, or all the rows if they are fewer.
  int64_t batch = 0;
  bool shuffle = false;

  ops::OptimizerOptions optimizer =
      ops::DefaultOptimizer(ops::OptimizerKind::kAdamW);
  ops::RateSchedule schedule;
  CheckpointOptions checkpoint;

  DeviceKind device = DeviceKind::kCpu;
  bool fuse = true;
  bool profile = false;  // For Trainer::Profile. Only the CPU can.

  // See WorkerPoolOptions.
  int threads = 0;
  double timeout_seconds = 600;
  std::string worker_program;
};

struct StepReport {
  int64_t steps = 0;  // Done so far, this one and those of earlier runs too.
  double loss = 0;    // Before the update.
  double rate = 0;
  double gradient_norm = 0;  // Before clipping. 0 unless clipping.
  double seconds = 0;        // With reading the batch.
};

// Called after each step. Returns whether to go on.
using StepCallback = std::function<bool(const StepReport&)>;

// A model in training, on ranks that stay up for as long as this does. The
// program's `main` must serve them: see training_server.h.
class Trainer {
 public:
  // Plans, starts the ranks and finds the checkpoint to resume from. Under
  // mpirun or srun it returns only on rank 0.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      LoadedModel model, const Dataset& data, const TrainerOptions& options);
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      LoadedModel model, const Dataset& data, const TrainerOptions& options,
      const PoolStarter& start_pool);
  ~Trainer();

  const Model& model() const;
  const PlannedStep& planned() const;
  int64_t batch() const;
  int64_t rows() const;   // Of the data.
  int64_t steps() const;  // Done so far.

  // The path of the newest checkpoint, or nothing.
  std::string NewestCheckpoint() const;

  // Steps until `total_steps` are done or `callback` says to stop, and then
  // saves a checkpoint. It fails with Aborted, saving nothing, at a loss or
  // gradient norm that is not finite; the weights are then as before that step.
  absl::Status Train(int64_t total_steps,
                     const StepCallback& callback = nullptr);

  // A copy of any of the model's parameters, as it is now.
  absl::StatusOr<Tensor> Weight(const std::string& name);

  // See export.h. Prepare before training, so as not to fail after it.
  absl::StatusOr<Export> PrepareExport(
      const std::string& prefix,
      absl::Span<const std::string> outputs = {}) const;
  absl::Status WriteExport(const Export& target);

  // For each rank.
  absl::StatusOr<std::vector<RankMemory>> Memory();

  // Rank 0's tasks in the last step, if the options ask for them.
  const std::vector<TaskProfile>& Profile() const;

 private:
  struct State;
  explicit Trainer(std::unique_ptr<State> state);

  absl::Status Resume();
  absl::Status LoadRanks();
  absl::StatusOr<StepReport> Step();
  absl::Status Save();

  std::unique_ptr<State> state_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_TRAIN_TRAINER_H_
