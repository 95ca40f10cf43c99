#ifndef REGATTA_RUNTIME_CPU_KERNEL_FACTORY_H_
#define REGATTA_RUNTIME_CPU_KERNEL_FACTORY_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"

namespace regatta {

// Makes the kernel for `op` of `function`. `is_weight` says, for each operand,
// whether the kernel may ask for it to be packed.
using KernelFactory =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<cpu::Kernel>>(
        const ir::Function& function, const ir::Op& op,
        absl::Span<const bool> is_weight)>;

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_KERNEL_FACTORY_H_
