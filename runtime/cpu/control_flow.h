#ifndef REGATTA_RUNTIME_CPU_CONTROL_FLOW_H_
#define REGATTA_RUNTIME_CPU_CONTROL_FLOW_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/cpu/schedule.h"

namespace regatta {

// For an op that LowerControlFlow has left. Its regions are schedules that run
// in its scratch.
absl::StatusOr<std::unique_ptr<cpu::Kernel>> MakeControlFlowKernel(
    const ir::Op& op, absl::Span<const bool> is_weight,
    KernelFactory make_kernel);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_CONTROL_FLOW_H_
