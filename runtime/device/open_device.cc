#include "runtime/device/open_device.h"

#include <memory>

#include "runtime/cpu/cpu_device.h"
#include "runtime/device/gpu.h"

namespace regatta {

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(
    Communicator& world, const DeviceOptions& options) {
  if (options.kind == DeviceKind::kCpu) {
    return NewCpuDevice(world, options.threads, {.fuse = options.fuse});
  }
  return OpenGpu(world, {.threads = options.threads,
                         .fuse = options.fuse,
                         .timeout_seconds = options.timeout_seconds,
                         .may_pipeline = true});
}

}  // namespace regatta
