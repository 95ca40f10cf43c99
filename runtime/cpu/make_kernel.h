#ifndef REGATTA_RUNTIME_CPU_MAKE_KERNEL_H_
#define REGATTA_RUNTIME_CPU_MAKE_KERNEL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/lower/transfers.h"

namespace regatta {

// With `transfers` bound, the KernelFactory for any op of a lowered function.
// They must outlive the kernel.
absl::StatusOr<std::unique_ptr<cpu::Kernel>> MakeCpuKernel(
    Transfers* transfers, const ir::Function& function, const ir::Op& op,
    absl::Span<const bool> is_weight);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_MAKE_KERNEL_H_
