#ifndef REGATTA_OPS_CPU_MATMUL_H_
#define REGATTA_OPS_CPU_MATMUL_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// For kMatmulOp, and for a float32 matmul with no empty tensor.
std::unique_ptr<Kernel> MakeMatmul(const KernelRequest& request);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_MATMUL_H_
