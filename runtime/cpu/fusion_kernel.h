#ifndef REGATTA_RUNTIME_CPU_FUSION_KERNEL_H_
#define REGATTA_RUNTIME_CPU_FUSION_KERNEL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"

namespace regatta {

// Compiles an op that cinn::Fuse made, through the process's kernel cache.
absl::StatusOr<std::unique_ptr<cpu::Kernel>> MakeFusionKernel(const ir::Op& op);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_FUSION_KERNEL_H_
