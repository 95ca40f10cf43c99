#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "runtime/cpu/executable.h"
#include "runtime/lower/allocate.h"

namespace regatta {
namespace {

constexpr size_t kAlignment = 256;

class CpuProgram : public DeviceProgram {
 public:
  CpuProgram(std::unique_ptr<Executable> executable,
             const CpuDeviceOptions& options)
      : executable_(std::move(executable)), options_(options) {}

  absl::Status Run(absl::Span<const std::byte* const> inputs,
                   absl::Span<std::byte* const> outputs) override {
    REGATTA_RETURN_IF_ERROR(executable_->RunInPlace(inputs, outputs));
    if (options_.profile) options_.profile(executable_->profile());
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Executable> executable_;
  const CpuDeviceOptions& options_;
};

absl::Status CheckPairs(const ir::Function& function,
                        const DeviceProgramOptions& options) {
  for (const auto& [output, input] : options.in_place) {
    if (output < 0 || output >= std::ssize(function.outputs) || input < 0 ||
        input >= std::ssize(function.inputs) ||
        function.TypeOf(function.outputs[output].value) !=
            function.TypeOf(function.inputs[input].value)) {
      return absl::InternalError(absl::StrCat(
          "output ", output, " cannot take the place of input ", input));
    }
  }
  return absl::OkStatus();
}

class CpuDevice : public Device {
 public:
  CpuDevice(Communicator& communicator, int threads, CpuDeviceOptions options)
      : communicator_(communicator),
        threads_(threads),
        options_(std::move(options)) {}

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) override {
    size_t space = bytes + kAlignment;
    REGATTA_ASSIGN_OR_RETURN(
        Tensor tensor, regatta::Allocate(BytesType(space), "a rank's state"));
    const auto owner = std::make_shared<Tensor>(std::move(tensor));
    void* data = owner->bytes();
    std::align(kAlignment, bytes, data, space);
    return std::shared_ptr<std::byte>(owner, static_cast<std::byte*>(data));
  }

  absl::Status Upload(const void* host, std::byte* device,
                      int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, device);
    return absl::OkStatus();
  }

  absl::Status Download(const std::byte* device, void* host,
                        int64_t bytes) override {
    std::copy_n(device, bytes, static_cast<std::byte*>(host));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<DeviceProgram>> Compile(
      RankProgram program, const ProcessMesh& mesh,
      const DeviceProgramOptions& options) override {
    REGATTA_RETURN_IF_ERROR(CheckPairs(program.function, options));
    const auto no_parameters = [](int) -> absl::StatusOr<Tensor> {
      return absl::InternalError("a device's program has no parameters");
    };
    REGATTA_ASSIGN_OR_RETURN(
        std::unique_ptr<Executable> executable,
        Executable::Create(
            std::move(program), mesh, no_parameters, communicator_,
            {.threads = threads_,
             .fuse = options_.fuse,
             .profile = options_.profile != nullptr,
             .workspace = workspace_,
             .caller_buffers = CallerBuffers{options.in_place}}));
    arena_bytes_ = std::max(arena_bytes_, executable->arena_bytes());
    return std::make_unique<CpuProgram>(std::move(executable), options_);
  }

  Communicator& communicator() override { return communicator_; }
  int64_t arena_bytes() const override { return arena_bytes_; }

 private:
  Communicator& communicator_;
  int threads_;
  CpuDeviceOptions options_;
  std::shared_ptr<Workspace> workspace_ = NewWorkspace();
  int64_t arena_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Device> NewCpuDevice(Communicator& communicator, int threads,
                                     CpuDeviceOptions options) {
  return std::make_unique<CpuDevice>(communicator, threads, std::move(options));
}

}  // namespace regatta
