#include "runtime/step/rank_trainer.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "auto_parallel/partition/tasks/update_program.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"
#include "ops/import/step_input.h"
#include "ops/passes/evaluate.h"
#include "runtime/step/bound_programs.h"
#include "runtime/step/combiner.h"
#include "runtime/step/step_memory.h"
#include "runtime/step/step_totals.h"

namespace regatta {
namespace {

// A gradient that several stages add to.
struct Tie {
  Communicator* stages;
  StatePort gradient;
  TensorType type;
};

// A statistic that one stage writes, and others hold too.
struct SharedStatistic {
  Communicator* stages;
  int writer;  // Its rank in that group.
  int weight;
  int64_t bytes;
};

// What all ranks sum follows StepTotals' numbers. The conditions come last.
enum Total : uint8_t { kSquares, kOthers, kFailures, kConditions };

}  // namespace

Tensor ScaleGradient(const Tensor& held, const StepResult& result) {
  if (result.gradient_scale == 1) return held;
  std::vector<double> values = held.ToDoubles();
  for (double& value : values) value *= result.gradient_scale;
  return Tensor::FromDoubles(held.type(), values);
}

struct RankTrainer::State {
  State(const StepPlan& plan, const ops::OptimizerOptions& options,
        StepLayout step, Device& own_device)
      : device(own_device),
        optimizer(options),
        layout(std::move(step)),
        microbatches(plan.batches.count),
        prologue(plan.batches.prologue),
        inputs(plan.batches.inputs),
        totals(plan.batches) {}

  absl::Status Prepare(const StepPlan& plan);
  absl::Status Connect(const StepPlan& plan);
  absl::Status Compile(const StepPlan& plan);
  absl::Status Allocate();
  void ListTensors();
  void AddTensor(StateTensor tensor, StatePort port);
  TensorType StoredType(int index) const;

  absl::StatusOr<std::vector<Tensor>> WithStep(absl::Span<const Tensor> batch,
                                               int64_t step) const;
  absl::Status UploadInputs(absl::Span<const Tensor> batch);
  absl::Status RunActions();
  absl::Status ShareStatistics();
  absl::Status JoinGradients();
  absl::Status ReadTotals(absl::Span<double> sums) const;
  absl::StatusOr<std::vector<double>> SumTotals();
  absl::StatusOr<StepResult> Backward(absl::Span<const Tensor> batch);
  absl::Status UploadScalars(absl::Span<const double> scalars) const;

  int64_t num_totals() const {
    return totals.size() + kConditions + std::ssize(layout.conditions);
  }

  TrainerMemory Usage() const {
    TrainerMemory usage = memory->usage();
    usage.arena_bytes = device.arena_bytes();
    return usage;
  }

  template <typename... Where>
  std::byte* At(const Where&... where) const {
    const int64_t offset = memory->Of(where...);
    ABSL_CHECK_NE(offset, StepMemory::kNowhere);
    return block.get() + offset;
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
  std::vector<int> leaders;  // For each stage, its first rank in `everyone`.
  std::vector<Tie> ties;
  std::vector<SharedStatistic> shared_statistics;

  std::vector<StateTensor> tensors;
  std::vector<StatePort> ports;
  std::map<std::pair<std::string, std::string>, int> indices;
  size_t num_state = 0;
  std::vector<int64_t> skipped_steps;  // For each weight.

  // A step without an update leaves its statistics where ops read them.
  bool is_published = false;

  std::unique_ptr<UpdatePrograms> updates;
  std::vector<Action> actions;
  std::unique_ptr<StepMemory> memory;
  std::shared_ptr<std::byte> block;
  std::vector<BoundProgram> runs;  // For each action.
  BoundProgram merge;
  BoundProgram sum;
  BoundProgram update;
  BoundProgram publish;
};

absl::Status RankTrainer::State::Prepare(const StepPlan& plan) {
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
  updates = std::make_unique<UpdatePrograms>(layout, optimizer, plan.stages(),
                                             stage, position);
  memory = std::make_unique<StepMemory>(
      layout, *updates, actions, stage, coordinates,
      StepMemory::Sizes{
          .slots = static_cast<int>(ops::OptimizerSlots(optimizer).size()),
          .scalars = updates->num_scalars(),
          .totals = num_totals()});
  ListTensors();
  REGATTA_RETURN_IF_ERROR(Connect(plan));
  // Compiling comes first, since it gives the size of the arena.
  const absl::Status compiled = Compile(plan);
  return ExplainShortage(compiled.ok() ? Allocate() : compiled, Usage(),
                         /*is_complete=*/compiled.ok());
}

absl::Status RankTrainer::State::Allocate() {
  REGATTA_ASSIGN_OR_RETURN(block, device.Allocate(memory->bytes()));
  for (BoundProgram& run : runs) run.Place(block.get());
  for (BoundProgram* program : {&merge, &sum, &update, &publish}) {
    program->Place(block.get());
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::Connect(const StepPlan& plan) {
  Communicator& world = device.communicator();
  for (int other = 0; other < plan.stages(); ++other) {
    const ProcessMesh mesh = StageMesh(plan.mesh, plan.stage_axis, other);
    peers.push_back(static_cast<int>(mesh.process_ids()[position]));
    REGATTA_ASSIGN_OR_RETURN(const int64_t leader,
                             plan.mesh.FindPosition(mesh.process_ids()[0]));
    leaders.push_back(static_cast<int>(leader));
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
  for (int index = 0; index < std::ssize(layout.weights); ++index) {
    const Weight& weight = layout.weights[index];
    if (weight.role == Weight::Role::kFrozen || weight.stages.size() == 1 ||
        !std::ranges::binary_search(weight.stages, stage)) {
      continue;
    }
    std::vector<int> ranks = weight.stages;
    for (int& rank : ranks) rank = peers[rank];
    REGATTA_ASSIGN_OR_RETURN(Communicator* const group, world.Group(ranks));
    if (weight.role == Weight::Role::kStatistic) {
      const auto writer = std::ranges::find(weight.stages, weight.writer);
      const TensorType shard{weight.type.dtype,
                             ShardShape(weight.held, coordinates)};
      shared_statistics.push_back(
          {group, static_cast<int>(writer - weight.stages.begin()), index,
           shard.byte_size()});
      continue;
    }
    ties.push_back(
        {group,
         {StatePort::Kind::kGradient, index},
         {weight.master_dtype(), ShardShape(weight.updated, coordinates)}});
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::Compile(const StepPlan& plan) {
  ProgramBinder binder(layout, *memory,
                       StageMesh(plan.mesh, plan.stage_axis, stage), position,
                       device);
  runs.resize(actions.size());
  for (size_t i = 0; i < actions.size(); ++i) {
    if (actions[i].kind != Action::Kind::kRun) continue;
    REGATTA_ASSIGN_OR_RETURN(runs[i], binder.Bind(actions[i], microbatches));
  }
  REGATTA_ASSIGN_OR_RETURN(merge, binder.Bind(updates->Merge()));
  REGATTA_ASSIGN_OR_RETURN(StateProgram program, updates->Sum());
  REGATTA_ASSIGN_OR_RETURN(sum, binder.Bind(std::move(program)));
  REGATTA_ASSIGN_OR_RETURN(program,
                           updates->Update(plan.batches.epilogue.has_value()));
  REGATTA_ASSIGN_OR_RETURN(update, binder.Bind(std::move(program)));
  REGATTA_ASSIGN_OR_RETURN(program, updates->Publish());
  REGATTA_ASSIGN_OR_RETURN(publish, binder.Bind(std::move(program)));
  return absl::OkStatus();
}

void RankTrainer::State::AddTensor(StateTensor tensor, StatePort port) {
  indices[{tensor.parameter, tensor.slot}] = static_cast<int>(tensors.size());
  tensors.push_back(std::move(tensor));
  ports.push_back(port);
}

void RankTrainer::State::ListTensors() {
  using Kind = StatePort::Kind;
  const std::vector<std::string> slots = ops::OptimizerSlots(optimizer);
  const auto describe = [](const Weight& weight, std::string slot,
                           const Layout& held) {
    StateTensor tensor{.parameter = weight.name,
                       .slot = std::move(slot),
                       .type = weight.type,
                       .changes = weight.role != Weight::Role::kFrozen,
                       .layout = held,
                       .stages = weight.stages};
    if (IsFloat(weight.type.dtype)) tensor.type.dtype = weight.master_dtype();
    return tensor;
  };
  for (int index = 0; index < std::ssize(layout.weights); ++index) {
    const Weight& weight = layout.weights[index];
    if (weight.has_master()) {
      AddTensor(describe(weight, "", weight.updated), {Kind::kMaster, index});
    } else {
      const bool is_kept = weight.role == Weight::Role::kStatistic;
      AddTensor(describe(weight, "", weight.held),
                {is_kept ? Kind::kKept : Kind::kWeight, index});
    }
    if (weight.role != Weight::Role::kTrained) continue;
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      AddTensor(describe(weight, slots[slot], weight.updated),
                {Kind::kSlot, index, slot});
    }
    if (weight.is_always_reached) continue;
    // The host keeps it, on the ranks that hold the weight.
    StateTensor count =
        describe(weight, kSkippedStepsSlot, Layout::Replicated({}));
    count.type = {DataType::kInt64};
    AddTensor(std::move(count), {Kind::kWeight, index});
  }
  num_state = tensors.size();
  skipped_steps.resize(layout.weights.size());
  for (int index = 0; index < std::ssize(layout.weights); ++index) {
    const Weight& weight = layout.weights[index];
    if (weight.role == Weight::Role::kTrained) {
      AddTensor(describe(weight, kGradientSlot, weight.updated),
                {Kind::kGradient, index});
    } else if (weight.role == Weight::Role::kStatistic) {
      AddTensor(describe(weight, kNextValueSlot, weight.held),
                {Kind::kWeight, index});
    }
  }
}

TensorType RankTrainer::State::StoredType(int index) const {
  const StatePort& port = ports[index];
  const bool is_as_read = port.kind == StatePort::Kind::kWeight ||
                          port.kind == StatePort::Kind::kKept;
  return {is_as_read ? layout.weights[port.index].type.dtype
                     : tensors[index].type.dtype,
          ShardShape(tensors[index].layout, coordinates)};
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
  Combiner combiner(layout, *memory,
                    {device, block.get(), coordinates, *everyone, leaders});
  for (size_t i = 0; i < actions.size(); ++i) {
    const Action& action = actions[i];
    REGATTA_RETURN_IF_ERROR(combiner.Share(action.round));
    if (action.kind == Action::Kind::kRun) {
      REGATTA_RETURN_IF_ERROR(runs[i].Run());
      REGATTA_RETURN_IF_ERROR(combiner.Collect(action));
    } else if (action.kind == Action::Kind::kWait) {
      REGATTA_RETURN_IF_ERROR(messages[action.message].Wait());
    } else {
      std::byte* const data =
          At(Port{Port::Kind::kValue, action.value, action.round},
             action.microbatch);
      const int64_t bytes = memory->ShardType(action.value).byte_size();
      const int peer = peers[action.other_stage];
      messages[action.message] = action.kind == Action::Kind::kSend
                                     ? world.Send(data, bytes, peer)
                                     : world.Receive(data, bytes, peer);
    }
  }
  return absl::OkStatus();
}

absl::Status RankTrainer::State::ShareStatistics() {
  for (const auto& [stages, writer, weight, bytes] : shared_statistics) {
    REGATTA_RETURN_IF_ERROR(
        stages->Broadcast(At(Port{Port::Kind::kNext, weight}, 0), bytes, writer)
            .Wait());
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
  return sum.Run();
}

absl::Status RankTrainer::State::ReadTotals(absl::Span<double> sums) const {
  const absl::Span<double> rest = sums.subspan(totals.size());
  GradientSums own;
  REGATTA_RETURN_IF_ERROR(device.Download(At(StatePort{StatePort::Kind::kSums}),
                                          &own, sizeof(own)));
  rest[kSquares] = own.squares;
  rest[kOthers] = own.others;
  if (position != 0) return absl::OkStatus();
  const ir::Function& function = layout.step.function;
  for (size_t result = 0; result < totals.outputs().size(); ++result) {
    const Port port{Port::Kind::kResult, totals.outputs()[result]};
    if (memory->Of(port, 0) == StepMemory::kNowhere) continue;
    Tensor value(function.TypeOf(function.outputs[port.index].value));
    for (int64_t microbatch = 0; microbatch < microbatches; ++microbatch) {
      REGATTA_RETURN_IF_ERROR(device.Download(
          At(port, microbatch), value.bytes(), value.byte_size()));
      REGATTA_RETURN_IF_ERROR(totals.Add(result, microbatch, value, sums));
    }
  }
  for (int index = 0; index < std::ssize(layout.conditions); ++index) {
    const Port port{Port::Kind::kCondition, index};
    if (memory->Of(port, 0) == StepMemory::kNowhere) continue;
    uint8_t holds = 0;
    for (int64_t i = 0; i < microbatches && holds == 0; ++i) {
      REGATTA_RETURN_IF_ERROR(device.Download(At(port, i), &holds, 1));
    }
    rest[kConditions + index] = holds;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> RankTrainer::State::SumTotals() {
  std::vector<double> sums(num_totals());
  // A GPU reports a bad index only now. Leaving the other ranks in the
  // collective would cost them their communicators.
  absl::Status own = ReadTotals(absl::MakeSpan(sums));
  if (!own.ok() && !absl::IsInvalidArgument(own)) return own;
  double& failures = sums[totals.size() + kFailures];
  failures = own.ok() ? 0 : 1;
  std::byte* const shared = block.get() + memory->totals();
  const int64_t bytes = num_totals() * int64_t{sizeof(double)};
  REGATTA_RETURN_IF_ERROR(device.Upload(sums.data(), shared, bytes));
  REGATTA_RETURN_IF_ERROR(everyone
                              ->AllReduce(shared, shared, num_totals(),
                                          DataType::kFloat64, Reduction::kSum)
                              .Wait());
  REGATTA_RETURN_IF_ERROR(device.Download(shared, sums.data(), bytes));
  if (failures == 0) return sums;
  return own.ok() ? absl::CancelledError("another rank failed") : own;
}

absl::StatusOr<StepResult> RankTrainer::State::Backward(
    absl::Span<const Tensor> batch) {
  if (!std::exchange(is_published, false)) {
    REGATTA_RETURN_IF_ERROR(publish.Run());
  }
  REGATTA_RETURN_IF_ERROR(UploadInputs(batch));
  REGATTA_RETURN_IF_ERROR(RunActions());
  REGATTA_RETURN_IF_ERROR(ShareStatistics());
  REGATTA_RETURN_IF_ERROR(JoinGradients());
  REGATTA_ASSIGN_OR_RETURN(const std::vector<double> sums, SumTotals());
  REGATTA_ASSIGN_OR_RETURN(const BatchLoss loss, totals.Finish(sums, batch));
  const auto rest = absl::MakeConstSpan(sums).subspan(totals.size());
  StepResult result{.loss = loss.loss,
                    .gradient_norm = std::sqrt(rest[kSquares]) *
                                     std::abs(loss.gradient_scale),
                    .gradient_scale = loss.gradient_scale};
  result.applied = std::isfinite(result.loss) &&
                   std::isfinite(result.gradient_norm) &&
                   std::isfinite(rest[kOthers]);
  const auto holds = [&](int index) { return rest[kConditions + index] > 0; };
  for (const Weight& weight : layout.weights) {
    if (weight.role == Weight::Role::kTrained && !weight.is_always_reached &&
        std::ranges::none_of(weight.conditions, holds)) {
      result.unreached.insert(weight.name);
    }
  }
  return result;
}

absl::Status RankTrainer::State::UploadScalars(
    absl::Span<const double> scalars) const {
  constexpr size_t kStride = kDeviceAlignment / sizeof(double);
  std::vector<double> spaced(scalars.size() * kStride);
  for (size_t i = 0; i < scalars.size(); ++i) spaced[i * kStride] = scalars[i];
  return device.Upload(spaced.data(), At(StatePort{StatePort::Kind::kScalar}),
                       std::ssize(scalars) * kDeviceAlignment);
}

RankTrainer::RankTrainer(std::unique_ptr<State> state)
    : state_(std::move(state)) {}

RankTrainer::~RankTrainer() = default;

absl::StatusOr<std::unique_ptr<RankTrainer>> RankTrainer::Create(
    const StepPlan& plan, const ops::OptimizerOptions& optimizer,
    Device& device) {
  REGATTA_ASSIGN_OR_RETURN(StepLayout layout, LayOutStep(plan));
  auto state =
      std::make_unique<State>(plan, optimizer, std::move(layout), device);
  REGATTA_RETURN_IF_ERROR(state->Prepare(plan));
  return std::unique_ptr<RankTrainer>(new RankTrainer(std::move(state)));
}

absl::Span<const StateTensor> RankTrainer::state() const {
  return tensors().first(state_->num_state);
}

absl::Span<const StateTensor> RankTrainer::tensors() const {
  return state_->tensors;
}

int RankTrainer::Find(const std::string& parameter,
                      const std::string& slot) const {
  const auto found = state_->indices.find({parameter, slot});
  return found == state_->indices.end() ? -1 : found->second;
}

bool RankTrainer::Holds(int index) const {
  return state_->memory->Of(state_->ports[index]) != StepMemory::kNowhere;
}

absl::Status RankTrainer::SetShard(int index, const Tensor& shard) {
  const TensorType type = state_->StoredType(index);
  const StatePort& port = state_->ports[index];
  if (!Holds(index) || shard.shape() != type.shape) {
    return absl::InternalError(absl::StrCat(shard.type().ToString(),
                                            " is not this rank's shard of '",
                                            tensors()[index].parameter, "'"));
  }
  if (tensors()[index].slot == kSkippedStepsSlot) {
    state_->skipped_steps[port.index] = shard.ToInts()[0];
    return absl::OkStatus();
  }
  REGATTA_ASSIGN_OR_RETURN(const Tensor stored, Converted(shard, type.dtype));
  return state_->device.Upload(stored.bytes(), state_->At(port),
                               stored.byte_size());
}

absl::StatusOr<Tensor> RankTrainer::GetShard(int index) const {
  const StateTensor& tensor = tensors()[index];
  const StatePort& port = state_->ports[index];
  if (!Holds(index)) {
    return absl::InternalError(
        absl::StrCat("this rank has no shard of '", tensor.parameter, "'"));
  }
  if (tensor.slot == kSkippedStepsSlot) {
    return Tensor::FromInts(tensor.type, {state_->skipped_steps[port.index]});
  }
  Tensor stored(state_->StoredType(index));
  REGATTA_RETURN_IF_ERROR(state_->device.Download(
      state_->At(port), stored.bytes(), stored.byte_size()));
  return Converted(stored, tensor.type.dtype);
}

absl::Status RankTrainer::Start() {
  state_->is_published = true;
  return state_->publish.Run();
}

absl::StatusOr<StepResult> RankTrainer::Backward(
    absl::Span<const Tensor> inputs, int64_t step) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> batch,
                           state_->WithStep(inputs, step));
  absl::StatusOr<StepResult> result = state_->Backward(batch);
  if (!absl::IsInvalidArgument(result.status())) return result;
  return absl::OutOfRangeError(result.status().message());
}

absl::Status RankTrainer::Update(const StepResult& result, int64_t step,
                                 double learning_rate) {
  State& state = *state_;
  UpdateNumbers numbers{step, learning_rate, result.gradient_norm,
                        result.gradient_scale, state.skipped_steps};
  for (size_t i = 0; i < state.layout.weights.size(); ++i) {
    const bool keeps_zeros =
        !state.optimizer.release_gradients && state.skipped_steps[i] < step;
    numbers.is_skipped.push_back(
        !keeps_zeros &&
        result.unreached.contains(state.layout.weights[i].name));
  }
  REGATTA_RETURN_IF_ERROR(state.UploadScalars(state.updates->Scalars(numbers)));
  REGATTA_RETURN_IF_ERROR(state.update.Run());
  for (size_t i = 0; i < state.skipped_steps.size(); ++i) {
    if (numbers.is_skipped[i]) ++state.skipped_steps[i];
  }
  state.is_published = true;
  return absl::OkStatus();
}

absl::StatusOr<StepResult> RankTrainer::Step(absl::Span<const Tensor> inputs,
                                             int64_t step,
                                             double learning_rate) {
  REGATTA_ASSIGN_OR_RETURN(StepResult result, Backward(inputs, step));
  if (result.applied) {
    REGATTA_RETURN_IF_ERROR(Update(result, step, learning_rate));
  }
  return result;
}

TrainerMemory RankTrainer::memory() const { return state_->Usage(); }

}  // namespace regatta
