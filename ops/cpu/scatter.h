#ifndef REGATTA_OPS_CPU_SCATTER_H_
#define REGATTA_OPS_CPU_SCATTER_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// For a scatter that overwrites, and has no empty tensor. It can work in place,
// so a loop that fills a tensor row by row never copies it. `exact` is run to
// report an index that is out of range.
std::unique_ptr<Kernel> MakeScatter(const KernelRequest& request,
                                    std::unique_ptr<Kernel> exact);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_SCATTER_H_
