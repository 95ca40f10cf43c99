#ifndef REGATTA_RUNTIME_LOWER_ORDER_H_
#define REGATTA_RUNTIME_LOWER_ORDER_H_

#include <cstdint>

#include "absl/types/span.h"
#include "auto_parallel/reshard/step.h"
#include "ir/analysis/caller_buffers.h"
#include "ir/core/function.h"
#include "ops/rewrite/split_weights.h"

namespace regatta {

// A reshard op, or one of the two halves of a collective. Both keep its
// attributes.
//
//   start(x) -> unfinished, staging
//   wait(unfinished, x, staging) -> the result, in `unfinished`'s buffer
//
// The wait reads `x` and `staging` so that they stay live until then.
enum class ReshardPart : uint8_t { kNone, kWhole, kStart, kWait };
ReshardPart ReshardPartOf(const ir::Op& op);

// Whether `op` exchanges data with other ranks, in its regions or itself.
bool IsCollective(const ir::Op& op, absl::Span<const ReshardStep> steps);

// Which reshards may run at load. A collective never does: where shards are
// empty, ranks may disagree on whether its operand is a weight.
rewrite::RunsAtLoad LocalReshards(absl::Span<const ReshardStep> steps);

// Of the ops that are ready, takes the one of lowest scheduling priority, then
// the earliest. Collectives keep their order, which all ranks share.
void OrderByPriority(absl::Span<const ReshardStep> steps,
                     ir::Function& function);

// Cuts each collective into a start, and a wait just before the first op that
// reads the result. Its attribute "staging_bytes" sizes the staging. Light ops
// that only turn a result into outputs are put off, and do not hurry its wait.
//
// Before a start takes the buffers in flight past `max_bytes_in_flight`, the
// oldest collectives are waited for.
void SplitCollectives(absl::Span<const ReshardStep> steps,
                      ir::Function& function,
                      int64_t max_bytes_in_flight = int64_t{16} << 20);

// Where an output is an input whose place another output takes, appends an op
// that copies it. Buffers are assigned after this.
void CopyDisplacedInputs(const ir::CallerBuffers& caller,
                         ir::Function& function);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_ORDER_H_
