#ifndef REGATTA_RUNTIME_SESSION_TRAINER_H_
#define REGATTA_RUNTIME_SESSION_TRAINER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/planner/planner.h"
#include "framework/base/tensor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "ops/optimizer/optimizer.h"
#include "ops/optimizer/schedule.h"
#include "runtime/checkpoint/export.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/ranks/rank_server.h"
#include "runtime/session/bad_rows.h"
#include "runtime/session/batches.h"
#include "runtime/session/driver.h"
#include "runtime/session/saved_weights.h"
#include "runtime/session/weight_rules.h"
#include "runtime/step/step_bytes.h"

namespace regatta {

struct CheckpointOptions {
  std::string folder;                 // Empty for no checkpoints.
  int64_t every = 100;                // Steps. 0 saves only when Train returns.
  int keep = 2;                       // 0 keeps all.
  bool accepts_changed_data = false;  // On resuming.
};

struct TrainerOptions {
  // Its loss's seed also shuffles. Its batch is the rows in a step, over all
  // ranks and microbatches. 0 means the plan file's, or the size that the model
  // was saved with, or else 32, or all the rows if they are fewer.
  PlanOptions plan;
  RankOptions ranks;

  bool shuffle = false;

  ops::OptimizerOptions optimizer =
      ops::DefaultOptimizer(ops::OptimizerKind::kAdamW);
  WeightRules weights;
  ops::RateSchedule schedule;
  CheckpointOptions checkpoint;

  // If set, the first steps are compared with an unsplit, unfused float32 run
  // on the CPU. This is the error allowed, over a tensor's largest value.
  std::optional<double> check_tolerance;
};

struct StepReport {
  int64_t steps = 0;  // Done so far, this one and those of earlier runs too.
  double loss = 0;    // Before the update.
  double rate = 0;
  double gradient_norm = 0;  // Before clipping. 0 unless clipping.
  double seconds = 0;        // With reading the batch.
};

struct RankMemory : StepBytes {
  int64_t peak_rss_bytes = 0;  // Of the whole process, so far.
};

struct TrainingCheck {
  int steps = 0;  // That have been compared.
  bool passed = true;
};

// Called after each step. Returns whether to go on.
using StepCallback = std::function<bool(const StepReport&)>;

// A model in training, on ranks that stay up for as long as this does. The
// program's `main` must serve them: see rank_server.h.
class Trainer {
 public:
  // Plans, starts the ranks and finds the checkpoint to resume from. Under
  // mpirun or srun it returns only on rank 0.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      LoadedModel model, const Dataset& data, TrainerOptions options,
      PoolStarter start_pool = StartRankServers);

  const Model& model() const { return driver_.loaded().model(); }
  const SegmentPlan& planned() const { return *planned_; }
  const TrainerOptions& options() const { return options_; }

  // The model's, and LoRA's factors, sorted by name.
  const std::vector<ModelTensor>& parameters() const { return parameters_; }

  // Of the model's program file or config, when training began.
  const std::string& program_contents() const { return program_contents_; }

  int64_t batch() const { return batches_.batch(); }
  int64_t rows() const { return batches_.rows(); }  // Of the data.
  int64_t steps() const { return run_.steps; }      // Done so far.

  const TrainingCheck& check() const { return check_; }

  // The path of the newest checkpoint, or nothing.
  std::string NewestCheckpoint() const;

  // Steps until `total_steps` are done or `callback` says to stop, and then
  // saves a checkpoint. It fails with Aborted at a loss or gradient that is not
  // finite, and with InvalidArgument at a bad index. All state is then as
  // before that step, and is saved unless the weights have diverged. A check
  // that fails gives DataLoss.
  absl::Status Train(int64_t total_steps,
                     const StepCallback& callback = nullptr);

  // Runs the next step up to its update, and gives its loss. No state changes.
  absl::StatusOr<double> Backward();

  // A weight's whole gradient in the last Backward or step, before clipping and
  // decay: float32, or float64 for such a weight. Nothing if it got none.
  absl::StatusOr<std::optional<Tensor>> Gradient(const std::string& name);

  // A copy of one of parameters() as it is now, with any factors merged in.
  absl::StatusOr<Tensor> Weight(const std::string& name);

  // The same, but it fails if training has made the weight infinite or NaN.
  absl::StatusOr<Tensor> WeightToExport(const std::string& name);

  // Of a saved program: see export.h. TrainedExport writes any kind of model.
  absl::StatusOr<Export> PrepareExport(
      const std::string& prefix,
      absl::Span<const std::string> outputs = {}) const;
  absl::Status WriteExport(const Export& target);

  // For each rank.
  absl::StatusOr<std::vector<RankMemory>> Memory();

  // Each rank's tasks in the last step, if the options ask for them.
  const std::vector<RankReport>& Profile() const { return profile_; }

 private:
  Trainer(LoadedModel model, TrainerOptions options, PoolStarter start_pool)
      : driver_(std::move(model), options.plan, options.ranks,
                std::move(start_pool)),
        options_(std::move(options)) {}

  const MappedWeights& weights() const { return driver_.loaded().weights(); }
  absl::Status Start(const Dataset& data);
  absl::Status ListWeights();  // It sets what follows from the first plan.
  void AddLoraSettings(std::map<std::string, std::string>& settings) const;
  absl::StatusOr<Tensor> UnmergedWeight(const std::string& name);
  absl::Status Resume();
  absl::Status LoadRanks();
  absl::StatusOr<StepReport> Step();
  absl::Status Save();
  // Without a `rate` there is no update. OutOfRange, for a value that an op
  // refuses, leaves the ranks sound.
  absl::StatusOr<TrainCall::Response> Run(absl::Span<const Tensor> inputs,
                                          std::optional<double> rate = {},
                                          std::optional<double> tolerance = {});
  NamedBatch Name(absl::Span<const Tensor> inputs) const;

  // These give the error for a step that left the state as it was.
  absl::Status StopAtBadValue(const absl::Status& error,
                              absl::Span<const Tensor> inputs);
  absl::Status StopAtNotFinite(absl::Span<const Tensor> inputs);
  absl::Status SaveAndFail(const absl::Status& error);
  absl::StatusOr<std::string> DescribeNotFinite();

  // The lock outlasts the ranks. Null without checkpoints.
  std::unique_ptr<CheckpointFolder> folder_;
  Driver driver_;
  TrainerOptions options_;
  std::string program_contents_;
  std::vector<ModelTensor> parameters_;
  Buffers first_values_;  // See AddStepCall. Dropped once the ranks have them.
  SavedWeights saved_weights_;
  std::shared_ptr<const SegmentPlan> planned_;
  Batches batches_;

  RunRecord run_;
  bool ranks_are_loaded_ = false;
  // Why the ranks' state can no longer be trusted.
  absl::Status broken_;
  std::optional<StepResult> last_;  // Of the gradients that the ranks hold.
  std::vector<RankReport> profile_;
  TrainingCheck check_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_TRAINER_H_
