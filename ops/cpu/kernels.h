#ifndef REGATTA_OPS_CPU_KERNELS_H_
#define REGATTA_OPS_CPU_KERNELS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// The fastest kernel for a registered op, or for one of
// ops/rewrite/fused_ops.h. Where there is none, it is the op's own `evaluate`.
absl::StatusOr<std::unique_ptr<Kernel>> MakeKernel(
    const KernelRequest& request);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_KERNELS_H_
