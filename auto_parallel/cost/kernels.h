#ifndef REGATTA_AUTO_PARALLEL_COST_KERNELS_H_
#define REGATTA_AUTO_PARALLEL_COST_KERNELS_H_

#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/cost/buffers.h"
#include "auto_parallel/cost/lowered_step.h"
#include "auto_parallel/cost/priced_kernel.h"
#include "auto_parallel/cost/step_work.h"

namespace regatta::cost {

// For each of the forward ops, its part in the step's kernels. An op pays for
// its own arithmetic, for the values that it is the first in a kernel to read,
// for those that it stores, and for the launch of a kernel that it ends.
// `priced` may be null.
std::vector<std::vector<Kernel>> ChargeKernels(
    const LoweredStep& step, absl::Span<const Residence> residences,
    size_t forward_ops, std::vector<PricedKernel>* priced);

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_KERNELS_H_
