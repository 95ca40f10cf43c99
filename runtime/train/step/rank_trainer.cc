#include "runtime/train/step/rank_trainer.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/train/step/actions.h"
#include "auto_parallel/train/step/step_layout.h"
#include "auto_parallel/train/step/update_program.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"
#include "ops/passes/evaluate.h"
#include "runtime/train/step/bound_programs.h"
#include "runtime/train/step/step_memory.h"
#include "runtime/train/step/step_totals.h"

namespace regatta {
namespace {

// A gradient that several stages add to.
struct Tie {
  Communicator* stages;
  StatePort gradient;
  TensorType type;
};

}  // namespace

struct RankTrainer::State {
  State(const TrainingPlan& plan, const ops::OptimizerOptions& options,
        StepLayout step, Device& own_device)
      : device(own_device),
        optimizer(options),
        layout(std::move(step)),
        microbatches(plan.batches.count),
        prologue(plan.batches.prologue),
        inputs(plan.batches.inputs),
        totals(plan.batches) {}

  absl::Status Prepare(const TrainingPlan& plan);
  absl::Status Connect(const TrainingPlan& plan, const UpdatePrograms& updates);
  absl::Status Compile(const TrainingPlan& plan, const UpdatePrograms& updates);
  absl::Status Allocate();
  void ListState();
  TensorType StoredType(int index) const;

  absl::StatusOr<std::vector<Tensor>> WithStep(absl::Span<const Tensor> batch,
                                               int64_t step) const;
  absl::Status UploadInputs(absl::Span<const Tensor> batch);
  absl::Status RunActions();
  absl::Status JoinGradients();
  absl::StatusOr<std::vector<double>> SumTotals();
  absl::Status Update(std::vector<double> scalars);

  TrainerMemory Usage() const {
    TrainerMemory usage = memory->usage();
    usage.arena_bytes = device.arena_bytes();
    return usage;
  }

  template <typename... Where>
  std::byte* At(const Where&... where) const {
    return block.get() + memory->Of(where...);
  }

  Device& device;
  const ops::OptimizerOptions optimizer;
  const StepLayout layout;
  const int64_t microbatches;
  const ir::Function prologue;
  const std::vector<MicrobatchInput> inputs;
  const StepTotals totals;

  int stage = 0;
  int64_t position = 0;  // In the stage.
  Ints coordinates;
  std::vector<int> peers;  // For each stage, the rank at this position.
  Communicator* everyone = nullptr;
  std::vector<Tie> ties;

  std::vector<StateTensor> state;
  std::vector<StatePort> state_ports;

  std::vector<Action> actions;
  std::unique_ptr<StepMemory> memory;
  std::shared_ptr<std::byte> block;
  std::vector<BoundProgram> runs;  // For each action.
  BoundProgram merge;
  BoundProgram sum_squares;
  BoundProgram update;
  BoundProgram publish;
};

absl::Status RankTrainer::State::Prepare(const TrainingPlan& plan) {
  REGATTA_ASSIGN_OR_RETURN(
      const int64_t place,
      plan.mesh.FindPosition(device.communicator().rank()));
  coordinates = plan.mesh.CoordinatesAt(place);
  if (plan.stage_axis >= 0) {
    stage = static_cast<int>(std::exchange(coordinates[plan.stage_axis], 0));
  }
  position = layout.plan.mesh.PositionAt(coordinates);
  REGATTA_ASSIGN_OR_RETURN(
      actions, StageActions(layout, plan.stages(), stage, microbatches));
  const UpdatePrograms updates(layout, plan.stages(), stage, position);
  memory = std::make_unique<StepMemory>(
      layout, updates, actions, stage, coordinates,
      StepMemory::Sizes{
          .slots = static_cast<int>(ops::OptimizerSlots(optimizer).size()),
          .scalars = static_cast<int>(
              ops::UpdateScalars(optimizer, 0, 0, 0).size() + 1),
          .totals = totals.size()});
  ListState();
  REGATTA_RETURN_IF_ERROR(Connect(plan, updates));
  // Compiling comes first, since it gives the size of the arena.
  const absl::Status compiled = Compile(plan, updates);
  return ExplainShortage(compiled.ok() ? Allocate() : compiled, Usage(),
                         /*is_complete=*/compiled.ok());
}

absl::Status RankTrainer::State::Allocate() {
  REGATTA_ASSIGN_OR_RETURN(block, device.Allocate(memory->bytes()));
  for (BoundProgram& run : runs) run.Place(block.get());
  for (BoundProgram* program : {&merge, &sum_squares, &update, &publish}) {
    program->Place(block.get());
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::Connect(const TrainingPlan& plan,
                                         const UpdatePrograms& updates) {
  Communicator& world = device.communicator();
  for (int other = 0; other < plan.stages(); ++other) {
    peers.push_back(static_cast<int>(
        StageMesh(plan.mesh, plan.stage_axis, other).process_ids()[position]));
  }
  std::set<int> partners;
  for (const Action& action : actions) {
    if (action.kind == Action::Kind::kWait) {
      partners.insert(peers[action.other_stage]);
    }
  }
  REGATTA_RETURN_IF_ERROR(
      world.Connect(std::vector<int>(partners.begin(), partners.end())));
  const std::vector<int64_t>& ids = plan.mesh.process_ids();
  REGATTA_ASSIGN_OR_RETURN(
      everyone, world.Group(std::vector<int>(ids.begin(), ids.end())));
  for (const int index : updates.weights()) {
    const Weight& weight = layout.weights[index];
    if (weight.stages.size() == 1) continue;
    std::vector<int> ranks = weight.stages;
    for (int& rank : ranks) rank = peers[rank];
    REGATTA_ASSIGN_OR_RETURN(Communicator* const group, world.Group(ranks));
    ties.push_back(
        {group,
         {StatePort::Kind::kGradient, index},
         {weight.master_dtype(), ShardShape(weight.updated, coordinates)}});
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::Compile(const TrainingPlan& plan,
                                         const UpdatePrograms& updates) {
  ProgramBinder binder(layout, *memory,
                       StageMesh(plan.mesh, plan.stage_axis, stage), position,
                       device);
  runs.resize(actions.size());
  for (size_t i = 0; i < actions.size(); ++i) {
    if (actions[i].kind != Action::Kind::kRun) continue;
    REGATTA_ASSIGN_OR_RETURN(runs[i], binder.Bind(actions[i], microbatches));
  }
  REGATTA_ASSIGN_OR_RETURN(merge, binder.Bind(updates.Merge()));
  if (optimizer.clip_norm > 0) {
    REGATTA_ASSIGN_OR_RETURN(sum_squares, binder.Bind(updates.SumSquares()));
  }
  REGATTA_ASSIGN_OR_RETURN(
      StateProgram program,
      updates.Update(optimizer, plan.batches.epilogue.has_value()));
  REGATTA_ASSIGN_OR_RETURN(update, binder.Bind(std::move(program)));
  REGATTA_ASSIGN_OR_RETURN(program, updates.Publish());
  REGATTA_ASSIGN_OR_RETURN(publish, binder.Bind(std::move(program)));
  return absl::OkStatus();
}

void RankTrainer::State::ListState() {
  const std::vector<std::string> slots = ops::OptimizerSlots(optimizer);
  for (int index = 0; index < std::ssize(layout.weights); ++index) {
    const Weight& weight = layout.weights[index];
    StateTensor tensor{
        .parameter = weight.name,
        .type = weight.type,
        .changes = weight.role != Weight::Role::kFrozen,
        .layout = weight.has_master() ? weight.updated : weight.held,
        .stages = weight.stages};
    if (IsFloat(weight.type.dtype)) tensor.type.dtype = weight.master_dtype();
    state.push_back(tensor);
    state_ports.push_back({weight.has_master() ? StatePort::Kind::kMaster
                                               : StatePort::Kind::kWeight,
                           index});
    if (weight.role != Weight::Role::kTrained) continue;
    tensor.layout = weight.updated;
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      tensor.slot = slots[slot];
      state.push_back(tensor);
      state_ports.push_back({StatePort::Kind::kSlot, index, slot});
    }
  }
}

TensorType RankTrainer::State::StoredType(int index) const {
  const StatePort& port = state_ports[index];
  return {port.kind == StatePort::Kind::kWeight
              ? layout.weights[port.index].type.dtype
              : state[index].type.dtype,
          ShardShape(state[index].layout, coordinates)};
}

absl::StatusOr<std::vector<Tensor>> RankTrainer::State::WithStep(
    absl::Span<const Tensor> batch, int64_t step) const {
  std::vector<Tensor> all;
  for (const ir::Binding& input : prologue.inputs) {
    const TensorType& type = prologue.TypeOf(input.value);
    if (input.name == ops::kStepInput) {
      all.push_back(Tensor::FromInts(type, {step}));
      continue;
    }
    if (batch.empty() || batch[0].type() != type) {
      return absl::InvalidArgumentError(
          absl::StrCat("input '", input.name, "' must be ", type.ToString()));
    }
    all.push_back(batch[0]);
    batch.remove_prefix(1);
  }
  return all;
}

absl::Status RankTrainer::State::UploadInputs(absl::Span<const Tensor> batch) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> sources,
                           ops::Evaluate(prologue, batch));
  for (int index = 0; index < std::ssize(inputs); ++index) {
    const Port port{Port::Kind::kInput, index};
    if (memory->Of(port, 0) == StepMemory::kNowhere) continue;
    const Layout& held =
        layout.plan.LayoutOf(layout.step.function.inputs[index].value);
    const auto [source, axis] = inputs[index];
    Selection selection = ShardSelection(held, coordinates);
    for (int64_t microbatch = 0; microbatch < microbatches; ++microbatch) {
      const Tensor shard = Select(sources[source], selection);
      REGATTA_RETURN_IF_ERROR(device.Upload(shard.bytes(), At(port, microbatch),
                                            shard.byte_size()));
      if (axis < 0) continue;
      const int64_t rows = held.shape()[axis];
      for (Interval& run : selection[axis]) {
        run = {run.begin + rows, run.end + rows};
      }
    }
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::RunActions() {
  Communicator& world = device.communicator();
  std::vector<Pending> messages(actions.size() / 2);
  for (size_t i = 0; i < actions.size(); ++i) {
    const Action& action = actions[i];
    if (action.kind == Action::Kind::kRun) {
      REGATTA_RETURN_IF_ERROR(runs[i].Run());
    } else if (action.kind == Action::Kind::kWait) {
      REGATTA_RETURN_IF_ERROR(messages[action.message].Wait());
    } else {
      std::byte* const data =
          At(Port{Port::Kind::kValue, action.value}, action.microbatch);
      const int64_t bytes = memory->ShardType(action.value).byte_size();
      const int peer = peers[action.other_stage];
      messages[action.message] = action.kind == Action::Kind::kSend
                                     ? world.Send(data, bytes, peer)
                                     : world.Receive(data, bytes, peer);
    }
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::JoinGradients() {
  REGATTA_RETURN_IF_ERROR(merge.Run());
  for (const Tie& tie : ties) {
    std::byte* const gradient = At(tie.gradient);
    REGATTA_RETURN_IF_ERROR(tie.stages
                                ->AllReduce(gradient, gradient,
                                            tie.type.num_elements(),
                                            tie.type.dtype, Reduction::kSum)
                                .Wait());
  }
  return sum_squares.Run();
}

absl::StatusOr<std::vector<double>> RankTrainer::State::SumTotals() {
  std::vector<double> sums(totals.size());
  const ir::Function& function = layout.step.function;
  for (size_t result = 0; result < totals.outputs().size(); ++result) {
    const Port port{Port::Kind::kResult, totals.outputs()[result]};
    if (position != 0 || memory->Of(port, 0) == StepMemory::kNowhere) continue;
    Tensor value(function.TypeOf(function.outputs[port.index].value));
    for (int64_t microbatch = 0; microbatch < microbatches; ++microbatch) {
      REGATTA_RETURN_IF_ERROR(device.Download(
          At(port, microbatch), value.bytes(), value.byte_size()));
      REGATTA_RETURN_IF_ERROR(
          totals.Add(result, microbatch, value, absl::MakeSpan(sums)));
    }
  }
  if (optimizer.clip_norm > 0) {
    REGATTA_RETURN_IF_ERROR(
        device.Download(At(StatePort{StatePort::Kind::kSquares}), &sums.back(),
                        sizeof(double)));
  }
  std::byte* const shared = block.get() + memory->totals();
  const int64_t bytes = totals.size() * int64_t{sizeof(double)};
  REGATTA_RETURN_IF_ERROR(device.Upload(sums.data(), shared, bytes));
  REGATTA_RETURN_IF_ERROR(everyone
                              ->AllReduce(shared, shared, totals.size(),
                                          DataType::kFloat64, Reduction::kSum)
                              .Wait());
  REGATTA_RETURN_IF_ERROR(device.Download(shared, sums.data(), bytes));
  return sums;
}

absl::Status RankTrainer::State::Update(std::vector<double> scalars) {
  constexpr size_t kStride = kDeviceAlignment / sizeof(double);
  std::vector<double> spaced(scalars.size() * kStride);
  for (size_t i = 0; i < scalars.size(); ++i) spaced[i * kStride] = scalars[i];
  REGATTA_RETURN_IF_ERROR(
      device.Upload(spaced.data(), At(StatePort{StatePort::Kind::kScalar}),
                    std::ssize(scalars) * kDeviceAlignment));
  return update.Run();
}

RankTrainer::RankTrainer(std::unique_ptr<State> state)
    : state_(std::move(state)) {}

RankTrainer::~RankTrainer() = default;

absl::StatusOr<std::unique_ptr<RankTrainer>> RankTrainer::Create(
    const TrainingPlan& plan, const ops::OptimizerOptions& optimizer,
    Device& device) {
  REGATTA_ASSIGN_OR_RETURN(StepLayout layout, LayOutStep(plan));
  auto state =
      std::make_unique<State>(plan, optimizer, std::move(layout), device);
  REGATTA_RETURN_IF_ERROR(state->Prepare(plan));
  return std::unique_ptr<RankTrainer>(new RankTrainer(std::move(state)));
}

absl::Span<const StateTensor> RankTrainer::state() const {
  return state_->state;
}

bool RankTrainer::Holds(int index) const {
  return state_->memory->Of(state_->state_ports[index]) != StepMemory::kNowhere;
}

absl::Status RankTrainer::SetShard(int index, const Tensor& shard) {
  const TensorType type = state_->StoredType(index);
  if (!Holds(index) || shard.shape() != type.shape) {
    return absl::InternalError(
        absl::StrCat(shard.type().ToString(), " is not this rank's shard of '",
                     state_->state[index].parameter, "'"));
  }
  REGATTA_ASSIGN_OR_RETURN(const Tensor stored, Converted(shard, type.dtype));
  return state_->device.Upload(stored.bytes(),
                               state_->At(state_->state_ports[index]),
                               stored.byte_size());
}

absl::StatusOr<Tensor> RankTrainer::GetShard(int index) const {
  if (!Holds(index)) {
    return absl::InternalError(absl::StrCat(
        "this rank has no shard of '", state_->state[index].parameter, "'"));
  }
  Tensor stored(state_->StoredType(index));
  REGATTA_RETURN_IF_ERROR(
      state_->device.Download(state_->At(state_->state_ports[index]),
                              stored.bytes(), stored.byte_size()));
  return Converted(stored, state_->state[index].type.dtype);
}

absl::Status RankTrainer::Start() { return state_->publish.Run(); }

absl::StatusOr<StepResult> RankTrainer::Step(absl::Span<const Tensor> inputs,
                                             int64_t step,
                                             double learning_rate) {
  State& state = *state_;
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> batch,
                           state.WithStep(inputs, step));
  REGATTA_RETURN_IF_ERROR(state.UploadInputs(batch));
  REGATTA_RETURN_IF_ERROR(state.RunActions());
  REGATTA_RETURN_IF_ERROR(state.JoinGradients());
  REGATTA_ASSIGN_OR_RETURN(const std::vector<double> sums, state.SumTotals());
  REGATTA_ASSIGN_OR_RETURN(const BatchLoss loss,
                           state.totals.Finish(sums, batch));
  const double norm = std::sqrt(sums.back()) * std::abs(loss.gradient_scale);
  if (!std::isfinite(loss.loss) || !std::isfinite(norm)) {
    return StepResult{loss.loss, norm, false};
  }
  std::vector<double> scalars =
      ops::UpdateScalars(state.optimizer, step, learning_rate, norm);
  scalars.push_back(loss.gradient_scale);
  REGATTA_RETURN_IF_ERROR(state.Update(std::move(scalars)));
  return StepResult{loss.loss, norm};
}

TrainerMemory RankTrainer::memory() const { return state_->Usage(); }

}  // namespace regatta
