#ifndef REGATTA_RUNTIME_CPU_CPU_DEVICE_H_
#define REGATTA_RUNTIME_CPU_CPU_DEVICE_H_

#include <memory>

#include "runtime/device/device.h"

namespace regatta {

// A device whose memory is the host's, and whose programs have finished when
// `Run` returns. `communicator` must outlive it.
std::unique_ptr<Device> NewCpuDevice(Communicator& communicator,
                                     const DeviceOptions& options = {});

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_CPU_DEVICE_H_
