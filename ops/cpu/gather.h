#ifndef REGATTA_OPS_CPU_GATHER_H_
#define REGATTA_OPS_CPU_GATHER_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// For a gather with no empty tensor. The table may be unaligned, so that an
// embedding stays in its file and only the rows that are used take memory.
// `exact` is run to report an index that is out of range.
std::unique_ptr<Kernel> MakeGather(const KernelRequest& request,
                                   std::unique_ptr<Kernel> exact);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_GATHER_H_
