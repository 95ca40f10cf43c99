#include "runtime/cuda/cuda_gpu.h"

#include <chrono>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "runtime/cuda/loaded_step.h"
#include "runtime/cuda/rank_gpu.h"
#include "runtime/lower/allocate.h"
#include "runtime/lower/lower_step.h"

namespace regatta::cuda {
namespace {

using Clock = std::chrono::steady_clock;

class GpuExecutable final : public RankExecutable {
 public:
  GpuExecutable(RankGpu& gpu, std::unique_ptr<LoadedStep> step,
                int64_t parameter_bytes)
      : gpu_(gpu), step_(std::move(step)), parameter_bytes_(parameter_bytes) {}

  absl::StatusOr<std::vector<Tensor>> Run(
      absl::Span<const Tensor> inputs) override {
    const ir::Function& function = step_->program().function();
    REGATTA_RETURN_IF_ERROR(CheckInputs(function, inputs));
    const std::vector<std::byte*> buffers = step_->OwnBuffers();
    const auto places = absl::MakeConstSpan(buffers);
    const absl::Span<std::byte* const> results = places.subspan(inputs.size());
    const Clock::time_point called = Clock::now();
    REGATTA_RETURN_IF_ERROR(AgreeOnGraphs());
    for (size_t i = 0; i < inputs.size(); ++i) {
      REGATTA_RETURN_IF_ERROR(
          gpu_.Upload(inputs[i].bytes(), places[i], inputs[i].byte_size()));
    }
    const Clock::time_point started = Clock::now();
    REGATTA_RETURN_IF_ERROR(
        step_->Run({places.data(), inputs.size()}, results));
    REGATTA_RETURN_IF_ERROR(gpu_.Finish());
    const Clock::duration computing = Clock::now() - started;

    std::vector<Tensor> outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      REGATTA_ASSIGN_OR_RETURN(
          Tensor output,
          Allocate(function.TypeOf(function.outputs[i].value), "an output"));
      REGATTA_RETURN_IF_ERROR(
          gpu_.Download(results[i], output.bytes(), output.byte_size()));
      outputs.push_back(std::move(output));
    }
    copying_ = Clock::now() - called - computing;
    return outputs;
  }

  int64_t arena_bytes() const override { return step_->arena_bytes(); }
  int64_t parameter_bytes() const override { return parameter_bytes_; }
  double copy_seconds() const override { return copying_.count(); }
  absl::Span<const TaskProfile> profile() const override {
    return step_->program().profile();
  }

 private:
  // NCCL needs every rank to launch a graph, or none. A rank whose arena has
  // moved has none, and other sizes may have moved the arena of only some.
  absl::Status AgreeOnGraphs() {
    bool any_moved = arena_ != gpu_.arena();
    REGATTA_RETURN_IF_ERROR(gpu_.host()
                                .AllReduce(&any_moved, &any_moved, 1,
                                           DataType::kBool, Reduction::kMax)
                                .Wait());
    if (any_moved) step_->program().ForgetGraphs();
    arena_ = gpu_.arena();
    return absl::OkStatus();
  }

  RankGpu& gpu_;
  const std::unique_ptr<LoadedStep> step_;
  const int64_t parameter_bytes_;
  const std::byte* arena_ = nullptr;  // In the last run.
  std::chrono::duration<double> copying_{};
};

class CudaGpu final : public Gpu {
 public:
  CudaGpu(std::unique_ptr<RankGpu> gpu, const GpuOptions& options)
      : gpu_(std::move(gpu)), options_(options) {}

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) override {
    return gpu_->Allocate(bytes);
  }

  absl::Status Upload(const void* host, std::byte* device,
                      int64_t bytes) override {
    return gpu_->Upload(host, device, bytes);
  }

  absl::Status Download(const std::byte* device, void* host,
                        int64_t bytes) override {
    return gpu_->Download(device, host, bytes);
  }

  absl::StatusOr<std::unique_ptr<DeviceProgram>> Compile(
      RankProgram program, const ProcessMesh& mesh,
      const DeviceProgramOptions& options) override {
    const auto no_parameters = [](int) -> absl::StatusOr<Tensor> {
      return absl::InternalError("a device's program has no parameters");
    };
    return LoadedStep::Create(
        std::move(program), mesh, no_parameters, *gpu_,
        {.threads = options_.threads,
         .fuse = options_.fuse,
         .workspace = folded_,
         .caller_buffers = CallerBuffers{options.in_place}});
  }

  absl::StatusOr<std::unique_ptr<RankExecutable>> Load(
      RankProgram program, const ProcessMesh& mesh,
      const ParameterLoader& parameters,
      const ExecutableOptions& options) override {
    const ir::Function& function = program.function;
    int64_t parameter_bytes = 0;
    for (const ir::Binding& parameter : function.parameters) {
      parameter_bytes += function.TypeOf(parameter.value).byte_size();
    }
    ExecutableOptions loading = options;
    loading.observer = OfPresentValues(options.observer, function);
    REGATTA_ASSIGN_OR_RETURN(std::unique_ptr<LoadedStep> step,
                             LoadedStep::Create(std::move(program), mesh,
                                                parameters, *gpu_, loading));
    bool all_can = step->program().is_capturable();
    REGATTA_RETURN_IF_ERROR(
        gpu_->host()
            .AllReduce(&all_can, &all_can, 1, DataType::kBool, Reduction::kMin)
            .Wait());
    if (all_can) step->program().CaptureCollectives();
    return std::make_unique<GpuExecutable>(*gpu_, std::move(step),
                                           parameter_bytes);
  }

  Communicator& communicator() override { return gpu_->world(); }
  int64_t arena_bytes() const override { return gpu_->arena_bytes(); }

 private:
  const std::unique_ptr<RankGpu> gpu_;
  const GpuOptions options_;
  const std::shared_ptr<Workspace> folded_ = NewWorkspace();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpuOn(Platform& platform,
                                               Communicator& world,
                                               const GpuOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(
      std::unique_ptr<RankGpu> gpu,
      RankGpu::Open(platform, world, options.timeout_seconds));
  return std::make_unique<CudaGpu>(std::move(gpu), options);
}

}  // namespace regatta::cuda
