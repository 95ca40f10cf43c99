#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_CONTROL_FLOW_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_CONTROL_FLOW_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

namespace regatta {

// Plans a region, given the layouts of some of its inputs.
using RegionPlanner = absl::FunctionRef<Plan(const ir::Function& region,
                                             absl::Span<const PinnedValue>)>;

// Plans the regions of an `if` or a `while` from the layouts of its operands,
// and returns the index of the op's new split. The predicate is replicated.
//
// A carried value keeps one layout. If it starts replicated, that is the one in
// which the body leaves it, and the body is planned again, `retries` times at
// most.
int SplitControlFlow(const ir::Function& function, size_t index, int retries,
                     RegionPlanner plan_region, Plan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_CONTROL_FLOW_H_
