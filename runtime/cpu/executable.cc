#include "runtime/cpu/executable.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/bind_front.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/shape.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ir/core/control_flow.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/parallel.h"
#include "ops/rewrite/rewrite.h"
#include "runtime/cpu/control_flow.h"
#include "runtime/cpu/fusion_kernel.h"
#include "runtime/cpu/load_weights.h"
#include "runtime/cpu/schedule.h"
#include "runtime/cpu/transfers.h"
#include "runtime/cpu/workspace.h"
#include "runtime/lower/buffers.h"
#include "runtime/lower/lower_step.h"
#include "runtime/lower/order.h"
#include "runtime/lower/profile.h"
#include "runtime/lower/widen.h"

namespace regatta {
namespace {

absl::Status Rewrite(ir::Function& function, std::vector<bool> is_weight) {
  return RewriteForCpu(function, std::move(is_weight));
}

// Turns `function`, regions and all, into a step's ops in their order, and
// returns what runs at load.
absl::StatusOr<ir::Function> Lower(ir::Function& function,
                                   absl::Span<const ReshardStep> steps,
                                   const ProcessMesh& mesh,
                                   Communicator& communicator,
                                   Transfers& transfers,
                                   const LoweringOptions& options) {
  REGATTA_RETURN_IF_ERROR(
      transfers.Prepare(steps, mesh, communicator, function));
  REGATTA_RETURN_IF_ERROR(
      LowerControlFlow(function, steps, [&](ir::Function& region) {
        return Lower(region, steps, mesh, communicator, transfers,
                     {options.fuse, options.is_observed});
      }));
  WidenHalves(function,
              /*skip_roundings=*/options.fuse && !options.is_observed);
  REGATTA_ASSIGN_OR_RETURN(ir::Function load,
                           LowerStep(function, steps, Rewrite, options));
  OrderByPriority(steps, function);
  SplitCollectives(steps, function);
  if (options.dump) options.dump("scheduled", function);
  return load;
}

absl::StatusOr<std::unique_ptr<cpu::Kernel>> MakeKernel(
    Transfers* transfers, const ir::Function& function, const ir::Op& op,
    absl::Span<const bool> is_weight) {
  if (auto kernel = transfers->MakeKernel(op)) return kernel;
  if (ir::IsControlFlow(op)) {
    return MakeControlFlowKernel(op, is_weight,
                                 absl::bind_front(MakeKernel, transfers));
  }
  if (IsFusion(op)) return MakeFusionKernel(op);
  const std::vector<TensorType> inputs = function.TypesOf(op.inputs);
  const std::vector<TensorType> outputs = function.TypesOf(op.outputs);
  return cpu::MakeKernel({op.type, {inputs, outputs, op.attrs}, is_weight});
}

void CopyInputs(absl::Span<const Tensor> inputs, const Tensor& arena,
                absl::Span<Tensor> places) {
  // An earlier step's output may lie where another input is about to go.
  const auto in_arena = [&](const Tensor& input) {
    return !std::less()(input.bytes(), arena.bytes()) &&
           std::less()(input.bytes(), arena.bytes() + arena.byte_size());
  };
  std::vector<Tensor> clones;
  if (std::ranges::any_of(inputs, in_arena)) {
    for (const Tensor& input : inputs) clones.push_back(input.Clone());
    inputs = clones;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::copy_n(inputs[i].bytes(), inputs[i].byte_size(), places[i].bytes());
  }
}

}  // namespace

absl::Status CheckInputs(const ir::Function& function,
                         absl::Span<const Tensor> inputs) {
  if (inputs.size() != function.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the program takes ", function.inputs.size(),
                     " inputs, but was given ", inputs.size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, value] = function.inputs[i];
    if (inputs[i].type() != function.TypeOf(value)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "input '", name, "' is ", inputs[i].type().ToString(),
          ", but the program needs ", function.TypeOf(value).ToString()));
    }
  }
  return absl::OkStatus();
}

struct Executable::State {
  absl::Status Run() {
    const cpu::ThreadScope scope(threads);
    absl::Status status = schedule->Run();
    if (!status.ok()) transfers.AbandonUnfinished();
    return status;
  }

  int threads = 1;
  int64_t parameter_bytes = 0;
  std::shared_ptr<Workspace> workspace;
  LoadedWeights weights;
  Transfers transfers;
  std::unique_ptr<Schedule> schedule;
};

std::shared_ptr<Workspace> NewWorkspace() {
  return std::make_shared<Workspace>();
}

Executable::Executable(std::unique_ptr<State> state)
    : state_(std::move(state)) {}

Executable::~Executable() = default;

absl::StatusOr<std::unique_ptr<Executable>> Executable::Create(
    RankProgram program, const ProcessMesh& mesh,
    const ParameterLoader& parameters, Communicator& communicator,
    const ExecutableOptions& options) {
  if (options.threads < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the number of threads must be positive, not ", options.threads));
  }
  const cpu::ThreadScope threads(options.threads);
  auto state = std::make_unique<State>();
  state->threads = options.threads;
  state->workspace = options.workspace ? options.workspace : NewWorkspace();
  ir::Function& function = program.function;
  for (const ir::Binding& parameter : function.parameters) {
    state->parameter_bytes += function.TypeOf(parameter.value).byte_size();
  }

  ValueObserver observer = OfPresentValues(options.observer, function);
  REGATTA_ASSIGN_OR_RETURN(
      const ir::Function load,
      Lower(function, program.steps, mesh, communicator, state->transfers,
            {options.fuse, observer != nullptr, options.dump}));
  if (options.caller_buffers) {
    CopyDisplacedInputs(*options.caller_buffers, function);
  }
  const auto make_kernel = absl::bind_front(MakeKernel, &state->transfers);
  REGATTA_ASSIGN_OR_RETURN(
      state->schedule,
      Schedule::Create(std::move(function), make_kernel,
                       {.profile = options.profile,
                        .observer = std::move(observer),
                        .advance = [&communicator] { communicator.Advance(); },
                        .caller_buffers = options.caller_buffers}));

  // The arena comes first, so that a step that cannot fit fails at once.
  Schedule& schedule = *state->schedule;
  REGATTA_RETURN_IF_ERROR(
      state->workspace->ReserveArena(schedule.arena_bytes()));
  REGATTA_ASSIGN_OR_RETURN(
      state->weights, LoadWeights(load, schedule.weight_requests(), parameters,
                                  make_kernel, *state->workspace));
  schedule.SetWeights(std::move(state->weights.tensors));
  schedule.Bind(state->workspace->arena()->bytes());
  return std::unique_ptr<Executable>(new Executable(std::move(state)));
}

absl::StatusOr<std::vector<Tensor>> Executable::Run(
    absl::Span<const Tensor> inputs) {
  Schedule& schedule = *state_->schedule;
  REGATTA_RETURN_IF_ERROR(CheckInputs(schedule.function(), inputs));
  const std::shared_ptr<Tensor>& arena = state_->workspace->arena();
  schedule.Bind(arena->bytes());
  CopyInputs(inputs, *arena, schedule.inputs());
  REGATTA_RETURN_IF_ERROR(state_->Run());
  return schedule.SharedOutputs(arena);
}

absl::Status Executable::RunInPlace(absl::Span<const std::byte* const> inputs,
                                    absl::Span<std::byte* const> outputs) {
  Schedule& schedule = *state_->schedule;
  const ir::Function& function = schedule.function();
  if (inputs.size() != function.inputs.size() ||
      outputs.size() != function.outputs.size()) {
    return absl::InternalError(
        absl::StrCat("the program has ", function.inputs.size(), " inputs and ",
                     function.outputs.size(), " outputs, but was given ",
                     inputs.size(), " and ", outputs.size()));
  }
  schedule.SetCallerBuffers(inputs, outputs);
  schedule.Bind(state_->workspace->arena()->bytes());
  return state_->Run();
}

int64_t Executable::arena_bytes() const {
  return state_->schedule->arena_bytes();
}

int64_t Executable::parameter_bytes() const { return state_->parameter_bytes; }

int64_t Executable::weight_bytes() const { return state_->weights.bytes; }

absl::Span<const TaskProfile> Executable::profile() const {
  return state_->schedule->profile();
}

}  // namespace regatta
