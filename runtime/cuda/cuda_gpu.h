#ifndef REGATTA_RUNTIME_CUDA_CUDA_GPU_H_
#define REGATTA_RUNTIME_CUDA_CUDA_GPU_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ops/collective/communicator.h"
#include "runtime/cuda/platform.h"
#include "runtime/device/device.h"

namespace regatta::cuda {

// As OpenDevice, on a platform that outlives the result.
absl::StatusOr<std::unique_ptr<Device>> OpenGpuOn(Platform& platform,
                                                  Communicator& world,
                                                  const DeviceOptions& options);

}  // namespace regatta::cuda

#endif  // REGATTA_RUNTIME_CUDA_CUDA_GPU_H_
