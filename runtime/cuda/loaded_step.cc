#include "runtime/cuda/loaded_step.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/format.h"
#include "framework/base/status_macros.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/parallel.h"
#include "runtime/cuda/lower.h"
#include "runtime/lower/widen.h"

namespace regatta::cuda {
namespace {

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

absl::StatusOr<std::unique_ptr<LoadedStep>> LoadedStep::Create(
    RankProgram program, const ProcessMesh& mesh,
    const ParameterLoader& parameters, RankGpu& gpu,
    const ExecutableOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(ir::Function load,
                           Lower(program.function, program.steps, options));
  auto step = std::make_unique<LoadedStep>(gpu);
  REGATTA_ASSIGN_OR_RETURN(
      step->program_,
      Program::Create(std::move(program.function), program.steps, mesh, gpu,
                      {options.caller_buffers.value_or(CallerBuffers()),
                       options.profile, options.observer}));
  const ir::Function& function = step->program_->function();
  if (options.dump) options.dump("scheduled", function);

  step->arena_bytes_ = step->program_->arena_bytes();
  for (const auto* bindings : {&function.inputs, &function.outputs}) {
    if (options.caller_buffers) break;
    for (const ir::Binding& binding : *bindings) {
      step->own_offsets_.push_back(step->arena_bytes_);
      step->arena_bytes_ += Aligned(function.TypeOf(binding.value).byte_size());
    }
  }
  REGATTA_RETURN_IF_ERROR(
      step->Load(std::move(load), program.steps, mesh, parameters, options));
  return step;
}

absl::Status LoadedStep::Load(ir::Function load,
                              absl::Span<const ReshardStep> steps,
                              const ProcessMesh& mesh,
                              const ParameterLoader& parameters,
                              const ExecutableOptions& options) {
  std::vector<WeightRequest> requests;
  int64_t weight_bytes = 0;
  for (int i = 0; i < std::ssize(load.outputs); ++i) {
    requests.push_back({.parameter = i, .may_be_unaligned = true});
    weight_bytes += load.TypeOf(load.outputs[i].value).byte_size();
  }
  absl::Status shortage = TooLittleMemory(
      weight_bytes, arena_bytes_, gpu_.driver().FreeBytes(), gpu_.info());
  // A caller that keeps its own buffers knows more of what the plan needs.
  const bool is_whole_plan = !options.caller_buffers;
  const auto explain = [&](const absl::Status& status) {
    return is_whole_plan && absl::IsResourceExhausted(status) ? shortage
                                                              : status;
  };
  // The weights that another step holds already take no more, so only the
  // GPU's whole memory says in advance that they cannot fit.
  if (is_whole_plan && weight_bytes + arena_bytes_ > gpu_.info().total_bytes) {
    return shortage;
  }
  REGATTA_RETURN_IF_ERROR(explain(gpu_.ReserveArena(arena_bytes_)));

  const cpu::ThreadScope threads(options.threads);
  WidenHalves(load, /*skip_roundings=*/false);
  Transfers on_host;
  REGATTA_RETURN_IF_ERROR(on_host.Prepare(steps, mesh, gpu_.host(), load));
  const auto make_kernel = [&](const ir::Function& function, const ir::Op& op,
                               absl::Span<const bool> is_weight)
      -> absl::StatusOr<std::unique_ptr<cpu::Kernel>> {
    if (auto kernel = on_host.MakeKernel(op)) return kernel;
    const std::vector<TensorType> inputs = function.TypesOf(op.inputs);
    const std::vector<TensorType> outputs = function.TypesOf(op.outputs);
    return cpu::MakeKernel({op.type, {inputs, outputs, op.attrs}, is_weight});
  };
  const auto upload = [&](const Tensor& weight) -> absl::StatusOr<Tensor> {
    const absl::StatusOr<Memory> memory = gpu_.Allocate(weight.byte_size());
    REGATTA_RETURN_IF_ERROR(explain(memory.status()));
    REGATTA_RETURN_IF_ERROR(
        gpu_.Upload(weight.bytes(), memory->get(), weight.byte_size()));
    return Tensor(weight.type(), memory->get(), *memory);
  };
  const std::shared_ptr<Workspace> workspace =
      options.workspace ? options.workspace : NewWorkspace();
  REGATTA_ASSIGN_OR_RETURN(
      weights_,
      LoadWeights(load, requests, parameters, make_kernel, *workspace, upload));
  return absl::OkStatus();
}

std::vector<std::byte*> LoadedStep::OwnBuffers() const {
  std::vector<std::byte*> buffers;
  buffers.reserve(own_offsets_.size());
  for (const int64_t offset : own_offsets_) {
    buffers.push_back(gpu_.arena() + offset);
  }
  return buffers;
}

absl::Status LoadedStep::Run(absl::Span<const std::byte* const> inputs,
                             absl::Span<std::byte* const> outputs) {
  const ir::Function& function = program_->function();
  if (inputs.size() != function.inputs.size() ||
      outputs.size() != function.outputs.size()) {
    return absl::InternalError(
        "a program was given the wrong number of inputs or outputs");
  }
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
  return gpu_.Watch([&] { return program_->Run(addresses); });
}

}  // namespace regatta::cuda
