#ifndef REGATTA_RUNTIME_RANKS_FIRST_DIFFERENCE_H_
#define REGATTA_RUNTIME_RANKS_FIRST_DIFFERENCE_H_

#include "absl/status/statusor.h"
#include "runtime/device/device.h"
#include "runtime/ranks/protocol.h"
#include "runtime/step/rank_step.h"

namespace regatta {

// Every rank calls this, and keeps its shard of every value meanwhile. The
// split run is on `device`. Rank 0 does the whole run on `threads` threads of
// the CPU, and has the answer. Of several microbatches, the last is compared.
absl::StatusOr<DifferenceCall::Response> FindFirstDifference(
    const DifferenceCall& call, const WeightLoader& weights, Device& device,
    int threads);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_FIRST_DIFFERENCE_H_
