#include "runtime/session/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "ops/import/step_input.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/session/batch_shapes.h"
#include "runtime/session/resume.h"
#include "runtime/step/rank_step.h"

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

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(
    LoadedModel model, const Dataset& data, TrainerOptions options,
    PoolStarter start_pool) {
  REGATTA_RETURN_IF_ERROR(Complete(model.model(), options));
  std::unique_ptr<Trainer> trainer(
      new Trainer(std::move(model), std::move(options), std::move(start_pool)));
  REGATTA_RETURN_IF_ERROR(trainer->Start(data));
  return trainer;
}

absl::Status Trainer::Start(const Dataset& data) {
  const PlanOptions& plan = options_.plan;
  REGATTA_ASSIGN_OR_RETURN(
      const ops::InputShapes shapes,
      BatchShapes(model(), data, plan.loss.loss, plan.batch));
  REGATTA_ASSIGN_OR_RETURN(planned_, driver_.PlanFirst(shapes));
  REGATTA_RETURN_IF_ERROR(ListWeights());
  REGATTA_ASSIGN_OR_RETURN(
      batches_,
      Batches::Create(data, InputsOf(planned_->step), OrderOf(options_)));
  REGATTA_ASSIGN_OR_RETURN(program_contents_, ReadFile(model().program_path));
  REGATTA_RETURN_IF_ERROR(driver_.StartRanks());
  // Under mpirun, only rank 0 gets this far.
  saved_weights_ = SavedWeights(weights(), planned_->step.module());
  return options_.checkpoint.folder.empty() ? absl::OkStatus() : Resume();
}

absl::StatusOr<TrainCall::Response> Trainer::Run(
    absl::Span<const Tensor> inputs, std::optional<double> rate,
    std::optional<double> tolerance) {
  last_.reset();
  absl::StatusOr<TrainCall::Response> step = driver_.Call(TrainCall{
      driver_.key(), {inputs.begin(), inputs.end()}, steps(), rate, tolerance});
  if (absl::IsOutOfRange(step.status())) return step;
  if (step.ok()) profile_ = std::move(step->ranks);
  if (!step.ok() || !step->check_failure.empty()) {
    broken_ = absl::FailedPreconditionError(absl::StrCat(
        "training has stopped, since step ", steps() + 1, " failed"));
  }
  return step;
}

NamedBatch Trainer::Name(absl::Span<const Tensor> inputs) const {
  NamedBatch named;
  for (const ModelTensor& input : InputsOf(planned_->step)) {
    named.arrays.push_back({input.name, inputs[named.arrays.size()]});
  }
  for (int64_t i = 0; i < batch(); ++i) {
    named.rows.push_back(RowAfter(run_.rows + i, rows(), OrderOf(options_)));
  }
  return named;
}

std::string Trainer::NewestCheckpoint() const {
  if (folder_ == nullptr || folder_->steps().empty()) return "";
  return folder_->PathOf(folder_->steps().back());
}

absl::Status Trainer::Resume() {
  REGATTA_ASSIGN_OR_RETURN(folder_,
                           CheckpointFolder::Lock(options_.checkpoint.folder));
  auto settings = SettingsOf(options_, planned().step);
  AddLoraSettings(settings);
  settings["model"] = FingerprintModel(model(), weights().tensors);
  REGATTA_RETURN_IF_ERROR(weights().CheckUnchanged());
  REGATTA_ASSIGN_OR_RETURN(settings[kDataSetting], batches_.Fingerprint());
  REGATTA_ASSIGN_OR_RETURN(
      run_, FindResumePoint(*folder_, std::move(settings),
                            options_.checkpoint.accepts_changed_data));
  return absl::OkStatus();
}

// Left until it is needed, so that a finished run compiles nothing.
absl::Status Trainer::LoadRanks() {
  if (ranks_are_loaded_) return broken_;
  AddStepCall call{.key = driver_.key(),
                   .optimizer = options_.optimizer,
                   .checkpoint = NewestCheckpoint()};
  if (call.checkpoint.empty()) call.first_values = first_values_;
  if (options_.check_tolerance) {
    absl::StatusOr<SegmentPlan> reference =
        driver_.planner().Reference().Plan(driver_.key().shapes);
    REGATTA_RETURN_IF_ERROR(
        Annotate(reference.status(), "the unsplit run for the check"));
    call.reference =
        std::make_shared<const StepPlan>(std::move(reference->step));
  }
  const absl::Status status = driver_.AddStep(std::move(call));
  ranks_are_loaded_ = status.ok();
  if (status.ok()) first_values_.clear();
  return folder_ == nullptr ? status : AdviseOnDamage(*folder_, status);
}

absl::StatusOr<StepReport> Trainer::Step() {
  const auto start = std::chrono::steady_clock::now();
  const absl::StatusOr<std::vector<Tensor>> inputs = batches_.After(run_.rows);
  if (!inputs.ok()) return SaveAndFail(inputs.status());
  const std::optional<double> tolerance =
      check_.steps < kCheckedSteps ? options_.check_tolerance : std::nullopt;
  const double rate = ops::RateAt(options_.schedule, steps());
  const auto step = Run(*inputs, rate, tolerance);
  if (absl::IsOutOfRange(step.status())) {
    return StopAtBadValue(step.status(), *inputs);
  }
  REGATTA_RETURN_IF_ERROR(step.status());
  if (!step->check_failure.empty()) {
    check_ = {check_.steps + 1, false};
    return absl::DataLossError("the check failed: " + step->check_failure);
  }
  const StepResult& result = last_.emplace(step->result);
  if (!result.applied) return StopAtNotFinite(*inputs);
  if (tolerance) ++check_.steps;
  ++run_.steps;
  run_.rows += batch();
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
  // Saving comes first, in case the ranks do not survive the search.
  const absl::Status stop =
      SaveAndFail(absl::InvalidArgumentError(error.message()));
  const std::string row =
      DescribeFailingRow(Name(inputs), [&](absl::Span<const Tensor> other) {
        return broken_.ok() && absl::IsOutOfRange(Run(other).status());
      });
  return row.empty() || !broken_.ok() ? stop : Annotate(stop, row);
}

absl::StatusOr<std::string> Trainer::DescribeNotFinite() {
  const StepResult& result = *last_;
  if (!std::isfinite(result.loss)) {
    return absl::StrCat("the loss is not finite (", result.loss, ")");
  }
  for (const char* slot : {kGradientSlot, kNextValueSlot}) {
    for (const ModelTensor& weight : parameters_) {
      REGATTA_ASSIGN_OR_RETURN(
          const std::optional<Tensor> tensor,
          driver_.Call(FetchCall{driver_.key(), weight.name, slot}));
      if (!tensor) continue;
      const absl::Status finite =
          CheckFinite(*tensor, DescribeTensor(weight.name, slot));
      if (!finite.ok()) return std::string(finite.message());
    }
  }
  return "the gradients' norm is not finite";
}

absl::Status Trainer::StopAtNotFinite(absl::Span<const Tensor> inputs) {
  REGATTA_ASSIGN_OR_RETURN(std::string message, DescribeNotFinite());
  const std::string rows = DescribeRowsNotFinite(Name(inputs));
  if (!rows.empty()) {
    absl::StrAppend(&message, "; the data is not finite in ", rows);
  }
  // Weights that now fail on the batch before are no place to resume from.
  if (steps() > 0) {
    const absl::StatusOr<std::vector<Tensor>> before =
        batches_.After(std::max<int64_t>(0, run_.rows - batch()));
    const absl::StatusOr<TrainCall::Response> again =
        before.ok() ? Run(*before) : before.status();
    if (again.ok() && !again->result.applied) {
      return absl::AbortedError(
          message + "; the weights have diverged, so lower the learning rate");
    }
  }
  if (rows.empty()) message += "; check the data, or lower the learning rate";
  return SaveAndFail(absl::AbortedError(message));
}

absl::Status Trainer::Save() {
  if (folder_ == nullptr) return absl::OkStatus();
  const std::vector<int64_t>& saved = folder_->steps();
  if (steps() == (saved.empty() ? 0 : saved.back())) return absl::OkStatus();
  REGATTA_RETURN_IF_ERROR(broken_);
  const auto write = [&](const std::string& checkpoint) {
    return driver_.Call(SaveCall{driver_.key(), checkpoint, run_}).status();
  };
  return Annotate(folder_->Add(steps(), options_.checkpoint.keep, write),
                  absl::StrCat("cannot save the checkpoint of step ", steps()));
}

absl::Status Trainer::Train(int64_t total_steps, const StepCallback& callback) {
  const int64_t every = options_.checkpoint.every;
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
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                           batches_.After(run_.rows));
  const auto step = Run(inputs);
  if (absl::IsOutOfRange(step.status())) {
    return StopAtBadValue(step.status(), inputs);
  }
  REGATTA_RETURN_IF_ERROR(step.status());
  last_ = step->result;
  return step->result.loss;
}

absl::StatusOr<std::vector<RankMemory>> Trainer::Memory() {
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(const MemoryCall::Response ranks,
                           driver_.Call(MemoryCall{driver_.key()}));
  std::vector<RankMemory> memory;
  for (const auto& [bytes, peak] : ranks) memory.push_back({bytes, peak});
  return memory;
}

}  // namespace regatta
