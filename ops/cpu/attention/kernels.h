#ifndef REGATTA_OPS_CPU_ATTENTION_KERNELS_H_
#define REGATTA_OPS_CPU_ATTENTION_KERNELS_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu::attention {

// For attention or its gradient, with no empty tensor. Null for float64.
std::unique_ptr<Kernel> MakeAttention(const KernelRequest& request);

}  // namespace regatta::cpu::attention

#endif  // REGATTA_OPS_CPU_ATTENTION_KERNELS_H_
