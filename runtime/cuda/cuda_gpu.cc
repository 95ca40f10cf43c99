#include "runtime/cuda/cuda_gpu.h"

#include <utility>

#include "framework/base/status_macros.h"
#include "runtime/cuda/gpu_program.h"
#include "runtime/cuda/rank_gpu.h"

namespace regatta::cuda {
namespace {

class CudaGpu final : public Device {
 public:
  CudaGpu(std::unique_ptr<RankGpu> gpu, const DeviceOptions& options)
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
      const ProgramOptions& options) override {
    auto compiled = std::make_unique<GpuProgram>(*gpu_, options_, weights_);
    REGATTA_RETURN_IF_ERROR(
        compiled->Compile(std::move(program), mesh, options));
    return compiled;
  }

  Communicator& host_communicator() override { return gpu_->host(); }
  Communicator& communicator() override { return gpu_->world(); }
  int64_t arena_bytes() const override { return gpu_->arena_bytes(); }

 private:
  const std::unique_ptr<RankGpu> gpu_;
  const DeviceOptions options_;
  WeightCache weights_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenGpuOn(
    Platform& platform, Communicator& world, const DeviceOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(
      std::unique_ptr<RankGpu> gpu,
      RankGpu::Open(platform, world, options.timeout_seconds));
  return std::make_unique<CudaGpu>(std::move(gpu), options);
}

}  // namespace regatta::cuda
