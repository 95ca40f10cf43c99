#include "runtime/session/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "framework/io/file.h"
#include "ops/import/step_input.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/session/bad_rows.h"
#include "runtime/session/batch_shapes.h"
#include "runtime/session/batches.h"
#include "runtime/session/resume.h"
#include "runtime/session/saved_weights.h"
#include "runtime/session/training_ranks.h"

namespace regatta {
namespace {

constexpr int kCheckedSteps = 3;

absl::Status CheckOptions(const TrainerOptions& options) {
  REGATTA_RETURN_IF_ERROR(ops::CheckSchedule(options.schedule));
  if (options.checkpoint.every < 0 || options.checkpoint.keep < 0) {
    return absl::InvalidArgumentError(
        "the steps between checkpoints, and the number to keep, cannot be "
        "negative");
  }
  if (options.profile && options.device != DeviceKind::kCpu) {
    return absl::InvalidArgumentError(
        "only training on the CPU can be profiled");
  }
  return absl::OkStatus();
}

absl::StatusOr<TrainingJob> JobOf(const LoadedModel& loaded,
                                  const Dataset& data,
                                  const TrainerOptions& options) {
  // Ranks may start in another folder.
  std::error_code error;
  TrainingJob job{.model_path = std::filesystem::absolute(
                      loaded.model().program_path, error),
                  .model_fingerprint = loaded.FingerprintWithFiles(),
                  .step = options.step,
                  .optimizer = options.optimizer,
                  .device = {.kind = options.device,
                             .fuse = options.fuse,
                             .timeout_seconds = options.timeout_seconds},
                  .profile = options.profile,
                  .check_tolerance = options.check_tolerance};
  REGATTA_RETURN_IF_ERROR(
      ApplyWeightRules(options.weights, loaded.model(), job.optimizer));
  REGATTA_RETURN_IF_ERROR(ops::CheckOptimizer(job.optimizer));
  REGATTA_ASSIGN_OR_RETURN(
      job.shapes,
      BatchShapes(loaded.model(), data, options.step.loss.loss, options.batch));
  return job;
}

std::vector<ModelTensor> InputsOf(const StepPlan& plan) {
  const ir::Function& function = plan.batches.prologue;
  std::vector<ModelTensor> inputs;
  for (const auto& [name, value] : function.inputs) {
    if (name != ops::kStepInput)
      inputs.push_back({name, name, function.TypeOf(value)});
  }
  return inputs;
}

RowOrder OrderOf(const TrainerOptions& options) {
  return {options.shuffle, static_cast<uint64_t>(options.step.loss.seed)};
}

// What a run cannot change and still be the same run, besides its model and
// data. Checkpoints hold these names and values.
std::map<std::string, std::string> SettingsOf(const TrainerOptions& options,
                                              const StepPlan& plan) {
  constexpr const char* kBatchNorm[] = {"as saved", "train", "frozen"};
  const ops::LossOptions& loss = options.step.loss;
  const auto& trained = plan.batches.module.trainable;
  // A checkpoint may lack a setting that is empty.
  const std::string stops = absl::StrJoin(loss.stop_gradient, ",");
  const std::string modes(
      loss.modes > ops::LayerModes::kTrain
          ? ops::kLayerModesNames[static_cast<int>(loss.modes)]
          : "");
  return {
      {"--modes", modes},
      {"--stop-gradient", stops == "none" ? "" : stops},
      {"loss", loss.loss.empty() ? "the model's" : loss.loss},
      {"optimizer", std::string(ops::OptimizerName(options.optimizer.kind))},
      {"seed", absl::StrCat(loss.seed)},
      {"order of rows", options.shuffle ? "shuffled" : "as stored"},
      {"batch norm mode", kBatchNorm[static_cast<int>(loss.batch_norm)]},
      {"set of trained weights",
       absl::StrCat(trained.size(), " weights, checksum ",
                    absl::ComputeCrc32c(absl::StrJoin(trained, "\n")))}};
}

}  // namespace

struct Trainer::State {
  LoadedModel model;
  TrainerOptions options;
  std::string program_contents;
  SavedWeights saved_weights;
  TrainingJob job;
  PlannedStep planned;
  Batches batches;
  RunRecord run;

  // The lock outlasts the ranks. Null without checkpoints.
  std::unique_ptr<CheckpointFolder> folder;
  TrainingRanks ranks;
  bool ranks_are_loaded = false;

  // Why the ranks' state can no longer be trusted.
  absl::Status broken;

  std::optional<StepResult> last;  // Of the gradients that the ranks hold.
  TrainingCheck check;

  // OutOfRange, for a value that an op refuses, leaves the ranks sound.
  absl::StatusOr<CheckedStep> Run(absl::Span<const Tensor> inputs,
                                  StepMode mode) {
    last.reset();
    absl::StatusOr<CheckedStep> step = ranks.Step(
        inputs, run.steps, ops::RateAt(options.schedule, run.steps), mode);
    if (absl::IsOutOfRange(step.status())) return step;
    if (!step.ok() || !step->failure.empty()) {
      broken = absl::FailedPreconditionError(absl::StrCat(
          "training has stopped, since step ", run.steps + 1, " failed"));
    }
    return step;
  }

  NamedBatch Name(absl::Span<const Tensor> inputs) const {
    NamedBatch named;
    for (const ModelTensor& input : InputsOf(planned.plan)) {
      named.arrays.push_back({input.name, inputs[named.arrays.size()]});
    }
    for (int64_t i = 0; i < batches.batch(); ++i) {
      named.rows.push_back(
          RowAfter(run.rows + i, batches.rows(), OrderOf(options)));
    }
    return named;
  }
};

Trainer::Trainer(std::unique_ptr<State> state) : state_(std::move(state)) {}
Trainer::~Trainer() = default;

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(
    LoadedModel loaded, const Dataset& data, const TrainerOptions& options,
    const PoolStarter& start_pool) {
  REGATTA_RETURN_IF_ERROR(CheckOptions(options));
  const Model& model = loaded.model();
  REGATTA_ASSIGN_OR_RETURN(TrainingJob job, JobOf(loaded, data, options));
  REGATTA_ASSIGN_OR_RETURN(
      PlannedStep planned,
      PlanStep(model, job.shapes, job.step,
               options.device == DeviceKind::kCuda ? DeviceSpec::Kind::kGpu
                                                   : DeviceSpec::Kind::kCpu,
               {.optimizer_slots = static_cast<int>(
                    ops::OptimizerSlots(options.optimizer).size())}));
  REGATTA_ASSIGN_OR_RETURN(job.step, FixPlan(job.step, planned.plan));
  REGATTA_ASSIGN_OR_RETURN(
      Batches batches,
      Batches::Create(data, InputsOf(planned.plan), OrderOf(options)));
  REGATTA_ASSIGN_OR_RETURN(std::string contents, ReadFile(model.program_path));
  REGATTA_ASSIGN_OR_RETURN(
      std::unique_ptr<WorkerPool> pool,
      start_pool({.ranks = static_cast<int>(planned.plan.mesh.size()),
                  .threads = options.threads,
                  .timeout_seconds = options.timeout_seconds,
                  .worker_program = options.worker_program}));
  // Under mpirun, only rank 0 gets this far.
  SavedWeights weights(loaded.weights(), planned.plan.batches.module);
  std::unique_ptr<Trainer> trainer(new Trainer(
      std::make_unique<State>(State{.model = std::move(loaded),
                                    .options = options,
                                    .program_contents = std::move(contents),
                                    .saved_weights = std::move(weights),
                                    .job = std::move(job),
                                    .planned = std::move(planned),
                                    .batches = std::move(batches),
                                    .ranks = TrainingRanks(std::move(pool))})));
  if (!options.checkpoint.folder.empty())
    REGATTA_RETURN_IF_ERROR(trainer->Resume());
  return trainer;
}

const Model& Trainer::model() const { return state_->model.model(); }
const PlannedStep& Trainer::planned() const { return state_->planned; }
int64_t Trainer::batch() const { return state_->batches.batch(); }
int64_t Trainer::rows() const { return state_->batches.rows(); }
int64_t Trainer::steps() const { return state_->run.steps; }
const TrainingCheck& Trainer::check() const { return state_->check; }

std::string Trainer::NewestCheckpoint() const {
  const CheckpointFolder* folder = state_->folder.get();
  if (folder == nullptr || folder->steps().empty()) return "";
  return folder->PathOf(folder->steps().back());
}

absl::Status Trainer::Resume() {
  State& state = *state_;
  REGATTA_ASSIGN_OR_RETURN(
      state.folder, CheckpointFolder::Lock(state.options.checkpoint.folder));
  auto settings = SettingsOf(state.options, state.planned.plan);
  settings["model"] = FingerprintModel(model(), state.model.weights().tensors);
  REGATTA_RETURN_IF_ERROR(state.model.weights().CheckUnchanged());
  REGATTA_ASSIGN_OR_RETURN(settings[kDataSetting], state.batches.Fingerprint());
  REGATTA_ASSIGN_OR_RETURN(
      state.run,
      FindResumePoint(*state.folder, std::move(settings),
                      state.options.checkpoint.accepts_changed_data));
  state.job.checkpoint = NewestCheckpoint();
  return absl::OkStatus();
}

// Left until it is needed, so that a finished run compiles nothing.
absl::Status Trainer::LoadRanks() {
  State& state = *state_;
  if (state.ranks_are_loaded) return state.broken;
  const absl::Status status = state.ranks.Load(state.job);
  state.ranks_are_loaded = status.ok();
  return state.folder == nullptr ? status
                                 : AdviseOnDamage(*state.folder, status);
}

absl::StatusOr<StepReport> Trainer::Step() {
  State& state = *state_;
  const auto start = std::chrono::steady_clock::now();
  const absl::StatusOr<std::vector<Tensor>> inputs =
      state.batches.After(state.run.rows);
  if (!inputs.ok()) return SaveAndFail(inputs.status());
  const bool is_checked =
      state.job.check_tolerance && state.check.steps < kCheckedSteps;
  const absl::StatusOr<CheckedStep> step =
      state.Run(*inputs, is_checked ? StepMode::kChecked : StepMode::kWhole);
  if (absl::IsOutOfRange(step.status())) {
    return StopAtBadValue(step.status(), *inputs);
  }
  REGATTA_RETURN_IF_ERROR(step.status());
  if (!step->failure.empty()) {
    state.check = {state.check.steps + 1, false};
    return absl::DataLossError("the check failed: " + step->failure);
  }
  const StepResult& result = state.last.emplace(step->result);
  if (!result.applied) return StopAtNotFinite(*inputs);
  if (is_checked) ++state.check.steps;
  const double rate = ops::RateAt(state.options.schedule, steps());
  ++state.run.steps;
  state.run.rows += batch();
  const std::chrono::duration<double> taken =
      std::chrono::steady_clock::now() - start;
  return StepReport{steps(), result.loss, rate, result.gradient_norm,
                    taken.count()};
}

absl::Status Trainer::SaveAndFail(const absl::Status& error) {
  const absl::Status saved = Save();
  if (saved.ok()) return error;
  return absl::Status(error.code(),
                      absl::StrCat(error.message(), "; ", saved.message()));
}

absl::Status Trainer::StopAtBadValue(const absl::Status& error,
                                     absl::Span<const Tensor> inputs) {
  State& state = *state_;
  // Saving comes first, in case the ranks do not survive the search.
  const absl::Status stop =
      SaveAndFail(absl::InvalidArgumentError(error.message()));
  const std::string row = DescribeFailingRow(
      state.Name(inputs), [&](absl::Span<const Tensor> other) {
        return state.broken.ok() &&
               absl::IsOutOfRange(
                   state.Run(other, StepMode::kBackward).status());
      });
  return row.empty() || !state.broken.ok() ? stop : Annotate(stop, row);
}

absl::StatusOr<std::string> Trainer::DescribeNotFinite() {
  const StepResult& result = *state_->last;
  if (!std::isfinite(result.loss)) {
    return absl::StrCat("the loss is not finite (", result.loss, ")");
  }
  for (const char* slot : {kGradientSlot, kNextValueSlot}) {
    for (const ModelTensor& weight : model().parameters) {
      REGATTA_ASSIGN_OR_RETURN(const std::optional<Tensor> tensor,
                               state_->ranks.Fetch(weight.name, slot));
      if (!tensor) continue;
      const absl::Status finite =
          CheckFinite(*tensor, DescribeTensor(weight.name, slot));
      if (!finite.ok()) return std::string(finite.message());
    }
  }
  return "the gradients' norm is not finite";
}

absl::Status Trainer::StopAtNotFinite(absl::Span<const Tensor> inputs) {
  State& state = *state_;
  REGATTA_ASSIGN_OR_RETURN(std::string message, DescribeNotFinite());
  const std::string rows = DescribeRowsNotFinite(state.Name(inputs));
  if (!rows.empty()) {
    absl::StrAppend(&message, "; the data is not finite in ", rows);
  }
  // Weights that now fail on the batch before are no place to resume from.
  if (steps() > 0) {
    const absl::StatusOr<std::vector<Tensor>> before =
        state.batches.After(std::max<int64_t>(0, state.run.rows - batch()));
    const absl::StatusOr<CheckedStep> again =
        before.ok() ? state.Run(*before, StepMode::kBackward) : before.status();
    if (again.ok() && !again->result.applied) {
      return absl::AbortedError(
          message + "; the weights have diverged, so lower the learning rate");
    }
  }
  if (rows.empty()) message += "; check the data, or lower the learning rate";
  return SaveAndFail(absl::AbortedError(message));
}

absl::Status Trainer::Save() {
  State& state = *state_;
  if (state.folder == nullptr) return absl::OkStatus();
  const std::vector<int64_t>& saved = state.folder->steps();
  if (steps() == (saved.empty() ? 0 : saved.back())) return absl::OkStatus();
  REGATTA_RETURN_IF_ERROR(state.broken);
  return Annotate(state.folder->Add(steps(), state.options.checkpoint.keep,
                                    [&](const std::string& checkpoint) {
                                      return state.ranks.Save(checkpoint,
                                                              state.run);
                                    }),
                  absl::StrCat("cannot save the checkpoint of step ", steps()));
}

absl::Status Trainer::Train(int64_t total_steps, const StepCallback& callback) {
  const int64_t every = state_->options.checkpoint.every;
  while (steps() < total_steps) {
    const int64_t number = steps() + 1;
    REGATTA_RETURN_IF_ERROR(LoadRanks());
    const absl::StatusOr<StepReport> report = Step();
    if (!report.ok()) {
      return Annotate(report.status(), absl::StrCat("step ", number));
    }
    if (callback && !callback(*report)) break;
    if (every > 0 && steps() % every == 0) REGATTA_RETURN_IF_ERROR(Save());
  }
  return Save();
}

absl::StatusOr<double> Trainer::Backward() {
  State& state = *state_;
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                           state.batches.After(state.run.rows));
  const absl::StatusOr<CheckedStep> step =
      state.Run(inputs, StepMode::kBackward);
  if (absl::IsOutOfRange(step.status())) {
    return StopAtBadValue(step.status(), inputs);
  }
  REGATTA_RETURN_IF_ERROR(step.status());
  state.last = step->result;
  return step->result.loss;
}

absl::StatusOr<std::optional<Tensor>> Trainer::Gradient(
    const std::string& name) {
  State& state = *state_;
  if (!std::ranges::binary_search(model().parameters, name, {},
                                  &ModelTensor::name)) {
    return absl::NotFoundError(
        absl::StrCat("the model has no weight '", name, "'"));
  }
  if (!state.last) {
    return absl::FailedPreconditionError("no step has given gradients");
  }
  if (state.last->unreached.contains(name)) return std::nullopt;
  REGATTA_ASSIGN_OR_RETURN(const std::optional<Tensor> held,
                           state.ranks.Fetch(name, kGradientSlot));
  if (!held) return std::nullopt;
  return ScaleGradient(*held, *state.last);
}

absl::StatusOr<Tensor> Trainer::Weight(const std::string& name) {
  State& state = *state_;
  REGATTA_ASSIGN_OR_RETURN(const Tensor saved,
                           state.model.weights().Find(name));
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(std::optional<Tensor> held, state.ranks.Fetch(name));
  if (!held.has_value()) {
    absl::StatusOr<Tensor> copy = state.saved_weights.Read(name);
    if (copy.ok() || !state.saved_weights.IsOnRanks(name)) return copy;
    REGATTA_ASSIGN_OR_RETURN(held, state.ranks.Fetch(name, kFrozenSlot));
    if (!held.has_value()) return copy;
  }
  // The ranks keep a float32 master of a weight that was saved in a half.
  absl::StatusOr<Tensor> declared = ConvertSafely(*held, saved.dtype());
  REGATTA_RETURN_IF_ERROR(
      Annotate(declared.status(), DescribeTensor(name, "")));
  return declared;
}

absl::StatusOr<Export> Trainer::PrepareExport(
    const std::string& prefix, absl::Span<const std::string> outputs) const {
  return regatta::PrepareExport(model(), state_->program_contents, prefix,
                                outputs);
}

absl::Status Trainer::WriteExport(const Export& target) {
  const auto& trained = planned().plan.batches.module.trainable;
  return regatta::WriteExport(
      target, [&](const std::string& name) -> absl::StatusOr<Tensor> {
        REGATTA_ASSIGN_OR_RETURN(Tensor weight, Weight(name));
        // A frozen mask may hold infinities.
        if (trained.contains(name)) {
          REGATTA_RETURN_IF_ERROR(
              CheckFinite(weight, DescribeTensor(name, "")));
        }
        return weight;
      });
}

const std::vector<TaskProfile>& Trainer::Profile() const {
  return state_->ranks.tasks();
}

absl::StatusOr<std::vector<RankMemory>> Trainer::Memory() {
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  return state_->ranks.Memory();
}

}  // namespace regatta
