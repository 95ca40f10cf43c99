#ifndef REGATTA_RUNTIME_CPU_CPU_DEVICE_H_
#define REGATTA_RUNTIME_CPU_CPU_DEVICE_H_

#include <functional>
#include <memory>

#include "absl/types/span.h"
#include "runtime/device/device.h"
#include "runtime/lower/profile.h"

namespace regatta {

struct CpuDeviceOptions {
  // If false, each core op is one kernel: nothing is rewritten or fused.
  bool fuse = true;
  // If set, it is given a program's tasks and their times after each run.
  std::function<void(absl::Span<const TaskProfile>)> profile;
};

// A device whose memory is the host's, and whose programs have finished when
// `Run` returns. `communicator` must outlive it, and it its programs.
std::unique_ptr<Device> NewCpuDevice(Communicator& communicator, int threads,
                                     CpuDeviceOptions options = {});

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_CPU_DEVICE_H_
