#include "runtime/session/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <optional>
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
#include "runtime/session/driver.h"
#include "runtime/session/resume.h"
#include "runtime/session/saved_weights.h"

namespace regatta {
namespace {

constexpr int kCheckedSteps = 3;

// 0 if the plan does not say.
int64_t BatchOf(const Model& model, const PlanFile& plan) {
  if (plan.batch != 0 || model.inputs.empty()) return plan.batch;
  const auto input = plan.input_shapes.find(model.inputs[0].name);
  return input == plan.input_shapes.end() || input->second.empty()
             ? 0
             : input->second[0];
}

// Checks the options, and adds what the model and the plan file say.
absl::Status Complete(const Model& model, TrainerOptions& options) {
  REGATTA_RETURN_IF_ERROR(ops::CheckSchedule(options.schedule));
  if (options.checkpoint.every < 0 || options.checkpoint.keep < 0) {
    return absl::InvalidArgumentError(
        "the steps between checkpoints, and the number to keep, cannot be "
        "negative");
  }
  REGATTA_RETURN_IF_ERROR(
      ApplyWeightRules(options.weights, model, options.optimizer));
  REGATTA_RETURN_IF_ERROR(ops::CheckOptimizer(options.optimizer));
  PlanOptions& plan = options.plan;
  plan.train = true;
  plan.optimizer_slots =
      static_cast<int>(ops::OptimizerSlots(options.optimizer).size());
  if (plan.batch == 0 && plan.file) plan.batch = BatchOf(model, *plan.file);
  REGATTA_ASSIGN_OR_RETURN(plan, CompleteOptions(model, plan));
  return absl::OkStatus();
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
  return {options.shuffle, static_cast<uint64_t>(options.plan.loss.seed)};
}

// What a run cannot change and still be the same run, besides its model and
// data. Checkpoints hold these names and values.
std::map<std::string, std::string> SettingsOf(const TrainerOptions& options,
                                              const StepPlan& plan) {
  constexpr const char* kBatchNorm[] = {"as saved", "train", "frozen"};
  const ops::LossOptions& loss = options.plan.loss;
  const auto& trained = plan.module().trainable;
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
  // The lock outlasts the ranks. Null without checkpoints.
  std::unique_ptr<CheckpointFolder> folder;
  Driver driver;

  TrainerOptions options;
  std::string program_contents;
  SavedWeights saved_weights;
  StepKey key;
  std::shared_ptr<const SegmentPlan> planned;
  Batches batches;
  RunRecord run;
  bool ranks_are_loaded = false;

  // Why the ranks' state can no longer be trusted.
  absl::Status broken;

  std::optional<StepResult> last;  // Of the gradients that the ranks hold.
  std::vector<RankReport> profile;
  TrainingCheck check;

  // Without a `rate` there is no update. OutOfRange, for a value that an op
  // refuses, leaves the ranks sound.
  absl::StatusOr<TrainCall::Response> Run(
      absl::Span<const Tensor> inputs, std::optional<double> rate = {},
      std::optional<double> tolerance = {}) {
    last.reset();
    absl::StatusOr<TrainCall::Response> step = driver.Call(TrainCall{
        key, {inputs.begin(), inputs.end()}, run.steps, rate, tolerance});
    if (absl::IsOutOfRange(step.status())) return step;
    if (step.ok()) profile = std::move(step->ranks);
    if (!step.ok() || !step->check_failure.empty()) {
      broken = absl::FailedPreconditionError(absl::StrCat(
          "training has stopped, since step ", run.steps + 1, " failed"));
    }
    return step;
  }

  absl::StatusOr<std::optional<Tensor>> Fetch(const std::string& name,
                                              const std::string& slot = "") {
    return driver.Call(FetchCall{key, name, slot});
  }

  const MappedWeights& weights() const { return driver.loaded().weights(); }

  NamedBatch Name(absl::Span<const Tensor> inputs) const {
    NamedBatch named;
    for (const ModelTensor& input : InputsOf(planned->step)) {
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
    LoadedModel loaded, const Dataset& data, TrainerOptions options,
    PoolStarter start_pool) {
  REGATTA_RETURN_IF_ERROR(Complete(loaded.model(), options));
  REGATTA_ASSIGN_OR_RETURN(
      const ops::InputShapes shapes,
      BatchShapes(loaded.model(), data, options.plan.loss.loss,
                  options.plan.batch));
  Driver driver(std::move(loaded), options.plan, options.ranks,
                std::move(start_pool));
  REGATTA_ASSIGN_OR_RETURN(auto planned, driver.PlanFirst(shapes));
  REGATTA_ASSIGN_OR_RETURN(
      Batches batches,
      Batches::Create(data, InputsOf(planned->step), OrderOf(options)));
  REGATTA_ASSIGN_OR_RETURN(std::string contents,
                           ReadFile(driver.loaded().model().program_path));
  REGATTA_RETURN_IF_ERROR(driver.StartRanks());
  // Under mpirun, only rank 0 gets this far.
  SavedWeights weights(driver.loaded().weights(), planned->step.module());
  StepKey key = driver.key();
  std::unique_ptr<Trainer> trainer(new Trainer(
      std::make_unique<State>(State{.driver = std::move(driver),
                                    .options = options,
                                    .program_contents = std::move(contents),
                                    .saved_weights = std::move(weights),
                                    .key = std::move(key),
                                    .planned = std::move(planned),
                                    .batches = std::move(batches)})));
  if (!options.checkpoint.folder.empty())
    REGATTA_RETURN_IF_ERROR(trainer->Resume());
  return trainer;
}

const Model& Trainer::model() const { return state_->driver.loaded().model(); }
const SegmentPlan& Trainer::planned() const { return *state_->planned; }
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
  auto settings = SettingsOf(state.options, planned().step);
  settings["model"] = FingerprintModel(model(), state.weights().tensors);
  REGATTA_RETURN_IF_ERROR(state.weights().CheckUnchanged());
  REGATTA_ASSIGN_OR_RETURN(settings[kDataSetting], state.batches.Fingerprint());
  REGATTA_ASSIGN_OR_RETURN(
      state.run,
      FindResumePoint(*state.folder, std::move(settings),
                      state.options.checkpoint.accepts_changed_data));
  return absl::OkStatus();
}

// Left until it is needed, so that a finished run compiles nothing.
absl::Status Trainer::LoadRanks() {
  State& state = *state_;
  if (state.ranks_are_loaded) return state.broken;
  AddStepCall call{.key = state.key,
                   .optimizer = state.options.optimizer,
                   .checkpoint = NewestCheckpoint()};
  if (state.options.check_tolerance) {
    absl::StatusOr<SegmentPlan> reference =
        state.driver.planner().Reference().Plan(state.key.shapes);
    REGATTA_RETURN_IF_ERROR(
        Annotate(reference.status(), "the unsplit run for the check"));
    call.reference =
        std::make_shared<const StepPlan>(std::move(reference->step));
  }
  const absl::Status status = state.driver.AddStep(std::move(call));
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
  const std::optional<double> tolerance = state.check.steps < kCheckedSteps
                                              ? state.options.check_tolerance
                                              : std::nullopt;
  const double rate = ops::RateAt(state.options.schedule, steps());
  const auto step = state.Run(*inputs, rate, tolerance);
  if (absl::IsOutOfRange(step.status())) {
    return StopAtBadValue(step.status(), *inputs);
  }
  REGATTA_RETURN_IF_ERROR(step.status());
  if (!step->check_failure.empty()) {
    state.check = {state.check.steps + 1, false};
    return absl::DataLossError("the check failed: " + step->check_failure);
  }
  const StepResult& result = state.last.emplace(step->result);
  if (!result.applied) return StopAtNotFinite(*inputs);
  if (tolerance) ++state.check.steps;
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
               absl::IsOutOfRange(state.Run(other).status());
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
                               state_->Fetch(weight.name, slot));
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
    const absl::StatusOr<TrainCall::Response> again =
        before.ok() ? state.Run(*before) : before.status();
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
  const auto write = [&](const std::string& checkpoint) {
    return state.driver.Call(SaveCall{state.key, checkpoint, state.run})
        .status();
  };
  return Annotate(
      state.folder->Add(steps(), state.options.checkpoint.keep, write),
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
  const auto step = state.Run(inputs);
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
                           state.Fetch(name, kGradientSlot));
  if (!held) return std::nullopt;
  return ScaleGradient(*held, *state.last);
}

absl::StatusOr<Tensor> Trainer::Weight(const std::string& name) {
  State& state = *state_;
  REGATTA_ASSIGN_OR_RETURN(const Tensor saved, state.weights().Find(name));
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(std::optional<Tensor> held, state.Fetch(name));
  if (!held.has_value()) {
    absl::StatusOr<Tensor> copy = state.saved_weights.Read(name);
    if (copy.ok() || !state.saved_weights.IsOnRanks(name)) return copy;
    const FetchCall frozen{
        .key = state.key, .parameter = name, .is_frozen = true};
    REGATTA_ASSIGN_OR_RETURN(held, state.driver.Call(frozen));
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
  const auto& trained = planned().step.module().trainable;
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

const std::vector<RankReport>& Trainer::Profile() const {
  return state_->profile;
}

absl::StatusOr<std::vector<RankMemory>> Trainer::Memory() {
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(const MemoryCall::Response ranks,
                           state_->driver.Call(MemoryCall{state_->key}));
  std::vector<RankMemory> memory;
  for (const auto& [bytes, peak] : ranks) memory.push_back({bytes, peak});
  return memory;
}

}  // namespace regatta
