#ifndef REGATTA_RUNTIME_SESSION_FIRST_DIFFERENCE_H_
#define REGATTA_RUNTIME_SESSION_FIRST_DIFFERENCE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/propagate/plan.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"
#include "runtime/device/device.h"

namespace regatta {

// Runs `function` op by op, both split and whole, and describes the first op
// whose results differ by more than `tolerance` (see Difference). The answer is
// on rank 0, and empty if there is none. Every rank calls this, and keeps its
// shard of every value meanwhile; rank 0 also keeps the whole values. The
// split run is on `gpu`, if there is one, and the whole run on the CPU.
absl::StatusOr<std::string> FindFirstDifference(
    const ir::Function& function, const Plan& plan,
    const ParameterLoader& parameters, absl::Span<const Tensor> inputs,
    double tolerance, Device& device, int threads);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_FIRST_DIFFERENCE_H_
