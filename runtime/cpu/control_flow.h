#ifndef REGATTA_RUNTIME_CPU_CONTROL_FLOW_H_
#define REGATTA_RUNTIME_CPU_CONTROL_FLOW_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/cpu/kernel_factory.h"

namespace regatta {

// Turns a function into what a step runs, and returns what runs at load.
using FunctionLowering =
    absl::FunctionRef<absl::StatusOr<ir::Function>(ir::Function&)>;

// Lowers the regions of each `if` and `while`, and moves what they would run at
// load into `function`, to be computed with its own weights.
//
// Afterwards a region's inputs are only its carried values. Each read of
// anything else is a parameter of its own, so that it can be packed for its
// reader. The op's operands are the leading ones, then each region's
// parameters.
absl::Status LowerControlFlow(ir::Function& function,
                              absl::Span<const ReshardStep> steps,
                              FunctionLowering lower);

// For such an op. Its regions are schedules that run in its scratch.
absl::StatusOr<std::unique_ptr<cpu::Kernel>> MakeControlFlowKernel(
    const ir::Op& op, absl::Span<const bool> is_weight,
    KernelFactory make_kernel);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_CONTROL_FLOW_H_
