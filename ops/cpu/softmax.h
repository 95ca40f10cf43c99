#ifndef REGATTA_OPS_CPU_SOFTMAX_H_
#define REGATTA_OPS_CPU_SOFTMAX_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// For a float32 softmax that is not empty. Null unless its rows are contiguous
// and the processor has AVX2.
std::unique_ptr<Kernel> MakeRowSoftmax(const KernelRequest& request);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_SOFTMAX_H_
