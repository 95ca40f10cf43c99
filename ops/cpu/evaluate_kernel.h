#ifndef REGATTA_OPS_CPU_EVALUATE_KERNEL_H_
#define REGATTA_OPS_CPU_EVALUATE_KERNEL_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"
#include "ops/defs/op_def.h"

namespace regatta::cpu {

// Runs `def.evaluate`, on one thread.
std::unique_ptr<Kernel> MakeEvaluateKernel(const ops::OpDef& def,
                                           const ops::OpView& op);

// The same for a convolution with channels last and an epilogue.
std::unique_ptr<Kernel> MakeEvaluateConv(const KernelRequest& request);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_EVALUATE_KERNEL_H_
