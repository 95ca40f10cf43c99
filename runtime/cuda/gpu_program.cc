#include "runtime/cuda/gpu_program.h"

#include <iterator>
#include <utility>

#include "absl/functional/bind_front.h"
#include "absl/strings/str_cat.h"
#include "framework/base/format.h"
#include "framework/base/status_macros.h"
#include "ops/cpu/parallel.h"
#include "ops/rewrite/widen.h"
#include "runtime/cpu/make_kernel.h"
#include "runtime/cuda/lower.h"
#include "runtime/device/arguments.h"
#include "runtime/lower/allocate.h"

namespace regatta::cuda {
namespace {

using Clock = std::chrono::steady_clock;

absl::Status TooLittleMemory(int64_t weight_bytes, int64_t arena_bytes,
                             int64_t free_bytes, const GpuInfo& info) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "too little GPU memory: the plan needs ",
      FormatBytes(weight_bytes + arena_bytes), " on a rank (",
      FormatBytes(weight_bytes), " of weights and ", FormatBytes(arena_bytes),
      " for a step), but the ", info.name, " has ", FormatBytes(free_bytes),
      " free of ", FormatBytes(info.total_bytes),
      "; use more GPUs, a smaller batch or --dtype=bfloat16"));
}

}  // namespace

absl::Status GpuProgram::Compile(RankProgram program, const ProcessMesh& mesh,
                                 const ProgramOptions& options) {
  ir::Function& function = program.function;
  REGATTA_RETURN_IF_ERROR(CheckCompileArguments(function, device_, options));
  is_whole_step_ = options.is_whole_step;
  parameter_bytes_ = ParameterBytes(function);
  ValueObserver observer = OfPresentValues(options.observer, function);
  REGATTA_ASSIGN_OR_RETURN(ir::Function load,
                           Lower(function, program.steps,
                                 {.fuse = device_.fuse,
                                  .is_observed = observer != nullptr,
                                  .dump = options.dump}));
  REGATTA_ASSIGN_OR_RETURN(
      program_, Program::Create(std::move(function), program.steps, mesh, gpu_,
                                {.caller = options.caller,
                                 .profile = options.profile,
                                 .observer = std::move(observer)}));
  if (options.dump) options.dump("scheduled", program_->function());
  REGATTA_RETURN_IF_ERROR(Load(std::move(load), program.steps, mesh, options));
  if (!is_whole_step_) return absl::OkStatus();
  REGATTA_ASSIGN_OR_RETURN(const bool any_cannot,
                           OnAnyRank(!program_->is_capturable()));
  if (!any_cannot) program_->CaptureCollectives();
  return absl::OkStatus();
}

absl::Status GpuProgram::Load(ir::Function load,
                              absl::Span<const ReshardStep> steps,
                              const ProcessMesh& mesh,

                              const ProgramOptions& options) {
  std::vector<WeightRequest> requests;
  int64_t weight_bytes = 0;
  for (int i = 0; i < std::ssize(load.outputs); ++i) {
    requests.push_back({.parameter = i, .may_be_unaligned = true});
    weight_bytes += load.TypeOf(load.outputs[i].value).byte_size();
  }
  const int64_t arena_bytes = program_->arena_bytes();
  absl::Status shortage = TooLittleMemory(
      weight_bytes, arena_bytes, gpu_.driver().FreeBytes(), gpu_.info());
  // Of a step in several programs, the caller knows more of what it needs.
  const auto explain = [&](const absl::Status& status) {
    return is_whole_step_ && absl::IsResourceExhausted(status) ? shortage
                                                               : status;
  };
  // The weights that another step holds already take no more, so only the
  // GPU's whole memory says in advance that they cannot fit.
  if (is_whole_step_ && weight_bytes + arena_bytes > gpu_.info().total_bytes) {
    return shortage;
  }
  REGATTA_RETURN_IF_ERROR(explain(gpu_.ReserveArena(arena_bytes)));

  const cpu::ThreadScope threads(device_.threads);
  rewrite::WidenHalves(load, /*skip_roundings=*/false);
  Transfers on_host;
  REGATTA_RETURN_IF_ERROR(
      on_host.Prepare(steps, mesh, gpu_.host_communicator(), load));
  const auto upload = [&](const Tensor& weight) -> absl::StatusOr<Tensor> {
    const absl::StatusOr<Memory> memory = gpu_.Allocate(weight.byte_size());
    REGATTA_RETURN_IF_ERROR(explain(memory.status()));
    REGATTA_RETURN_IF_ERROR(
        gpu_.Upload(weight.bytes(), memory->get(), weight.byte_size()));
    return Tensor(weight.type(), memory->get(), *memory);
  };
  REGATTA_ASSIGN_OR_RETURN(
      weights_,
      LoadWeights(load, requests, options,
                  absl::bind_front(MakeCpuKernel, &on_host), cache_, upload));
  return absl::OkStatus();
}

absl::StatusOr<bool> GpuProgram::OnAnyRank(bool condition) {
  REGATTA_RETURN_IF_ERROR(gpu_.host_communicator()
                              .AllReduce(&condition, &condition, 1,
                                         DataType::kBool, Reduction::kMax)
                              .Wait());
  return condition;
}

// NCCL needs every rank to launch a graph, or none. Other sizes may have moved
// the arena of only some. The caller's buffers move on all alike, as state does
// that alternates between two, and each set of them gets its graph.
absl::Status GpuProgram::AgreeOnGraphs() {
  REGATTA_ASSIGN_OR_RETURN(const bool any_moved,
                           OnAnyRank(gpu_.arena() != last_arena_));
  if (any_moved) program_->ForgetGraphs();
  last_arena_ = gpu_.arena();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> GpuProgram::Run(
    absl::Span<const Tensor> host_inputs,
    absl::Span<const std::byte* const> inputs,
    absl::Span<std::byte* const> outputs) {
  const ir::Function& function = program_->function();
  REGATTA_RETURN_IF_ERROR(CheckRunArguments(function, program_->caller(),
                                            host_inputs, inputs.size(),
                                            outputs.size()));
  if (gpu_.arena() == nullptr) {
    return absl::ResourceExhaustedError("the GPU has no memory for the arena");
  }
  Addresses addresses{.arena = gpu_.arena()};
  for (const std::byte* input : inputs) {
    addresses.caller.push_back(const_cast<std::byte*>(input));
  }
  addresses.caller.insert(addresses.caller.end(), outputs.begin(),
                          outputs.end());
  for (Tensor& weight : weights_.tensors) {
    addresses.parameters.push_back(weight.bytes());
  }

  const Clock::time_point called = Clock::now();
  if (is_whole_step_) REGATTA_RETURN_IF_ERROR(AgreeOnGraphs());
  for (size_t i = 0; i < host_inputs.size(); ++i) {
    REGATTA_RETURN_IF_ERROR(
        gpu_.Upload(host_inputs[i].bytes(),
                    program_->AddressOf(function.inputs[i].value, addresses),
                    host_inputs[i].byte_size()));
  }
  const Clock::time_point started = Clock::now();
  REGATTA_RETURN_IF_ERROR(gpu_.Watch([&] { return program_->Run(addresses); }));
  std::vector<Tensor> results(function.outputs.size() - outputs.size());
  if (!results.empty()) REGATTA_RETURN_IF_ERROR(gpu_.Finish());
  const Clock::duration computing = Clock::now() - started;
  for (size_t i = 0; i < results.size(); ++i) {
    const ir::ValueId value = function.outputs[i].value;
    REGATTA_ASSIGN_OR_RETURN(results[i],
                             Allocate(function.TypeOf(value), "an output"));
    REGATTA_RETURN_IF_ERROR(gpu_.Download(program_->AddressOf(value, addresses),
                                          results[i].bytes(),
                                          results[i].byte_size()));
  }
  copying_ = Clock::now() - called - computing;
  return results;
}

}  // namespace regatta::cuda
