#ifndef REGATTA_RUNTIME_DEVICE_OPEN_DEVICE_H_
#define REGATTA_RUNTIME_DEVICE_OPEN_DEVICE_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/device/device.h"

namespace regatta {

enum class DeviceKind : uint8_t { kCpu, kCuda };

struct DeviceOptions {
  DeviceKind kind = DeviceKind::kCpu;
  int threads = 1;

  // If false, each core op is one kernel: nothing is rewritten or fused.
  bool fuse = true;

  // How long a GPU waits for the other ranks' GPUs. 0 means for ever.
  double timeout_seconds = 600;
};

// This rank's device. Every rank of `world`, which outlives it, calls this.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(
    Communicator& world, const DeviceOptions& options);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_DEVICE_OPEN_DEVICE_H_
