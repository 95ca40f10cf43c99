#ifndef REGATTA_RUNTIME_LOWER_ORDER_H_
#define REGATTA_RUNTIME_LOWER_ORDER_H_

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

namespace regatta {

// The two halves of a collective. Both keep its attributes.
//
//   start(x) -> unfinished, staging
//   wait(unfinished, x, staging) -> the result, in `unfinished`'s buffer
//
// The wait reads `x` and `staging` so that they stay live until then.
inline constexpr std::string_view kStartOp = "reshard_start";
inline constexpr std::string_view kWaitOp = "reshard_wait";

// Whether `op` exchanges data with other ranks, in its regions or itself.
bool IsCollective(const ir::Op& op, absl::Span<const ReshardStep> steps);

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

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_ORDER_H_
