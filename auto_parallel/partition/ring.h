#ifndef REGATTA_AUTO_PARALLEL_PARTITION_RING_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_RING_H_

#include "absl/status/statusor.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

namespace regatta {

// Appends a device's part of an op whose ring factor is split (ops::Ring), and
// returns the shards of its results. `inputs` are those of its operands.
//
// In each turn the device starts to pass its block of columns on, and runs the
// op on that block and its own rows. A result for the columns follows its block
// a turn behind, and each device adds to it.
absl::StatusOr<ir::ValueIds> AddRing(const ir::Function& whole,
                                     const ir::Op& op, const Plan& plan,
                                     const OpSplit& split, Coordinates device,
                                     ir::ValueIds inputs, RankProgram& program);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_RING_H_
