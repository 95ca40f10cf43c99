#ifndef REGATTA_RUNTIME_DEVICE_ARGUMENTS_H_
#define REGATTA_RUNTIME_DEVICE_ARGUMENTS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "runtime/device/device.h"

// What every device does with the arguments of `Compile` and `Run`.

namespace regatta {

absl::Status CheckCompileArguments(const ir::Function& function,
                                   const DeviceOptions& device,
                                   const ProgramOptions& options);

absl::Status CheckRunArguments(const ir::Function& function,
                               const ir::CallerBuffers& caller,
                               absl::Span<const Tensor> host_inputs,
                               size_t inputs, size_t outputs);

int64_t ParameterBytes(const ir::Function& function);

// Hides from `observer`, which may be null, the values that `function` gains
// from now on: its caller knows nothing of those.
ValueObserver OfPresentValues(ValueObserver observer,
                              const ir::Function& function);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_DEVICE_ARGUMENTS_H_
