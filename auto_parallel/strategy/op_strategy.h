#ifndef REGATTA_AUTO_PARALLEL_STRATEGY_OP_STRATEGY_H_
#define REGATTA_AUTO_PARALLEL_STRATEGY_OP_STRATEGY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/strategy/strategy.h"
#include "ops/defs/signature.h"

namespace regatta {

// The split of an op that `strategy` describes; OperandLayout and ResultLayout
// then give its tensors' layouts. Besides what CheckStrategy refuses, inputs
// must agree on the dimensions that they share, and leave whole what must be.
// Factors take devices in the order in which the inputs first have them.
absl::StatusOr<Assignment> AssignStrategy(const ops::Signature& signature,
                                          const Strategy& strategy,
                                          const ProcessMesh& mesh);

// MindSpore's device matrix: the `stage`'s processes with an axis for each
// split factor, and a last one for repeated calculation if devices are left.
// Assigned on it, each dimension is split by whole axes: its tensor map.
absl::StatusOr<ProcessMesh> DeviceMatrix(const ops::Signature& signature,
                                         const Strategy& strategy,
                                         const ProcessMesh& stage);

// How many devices compute each part of the op.
int64_t RepeatedCalculation(const Assignment& assignment,
                            const ProcessMesh& mesh);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STRATEGY_OP_STRATEGY_H_
