#ifndef REGATTA_OPS_DECODE_LENGTH_CHECK_H_
#define REGATTA_OPS_DECODE_LENGTH_CHECK_H_

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// A cache keeps what was computed for earlier tokens, which must therefore not
// depend on how many follow. These are one causal decoder as imported for two
// lengths, before any pass. It fails, naming the op, unless they have the same
// ops, their constants agree at the positions that both have, and only
// attention combines positions.
absl::Status CheckLengthHasNoEffect(const ir::Function& shorter,
                                    const ir::Function& longer);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DECODE_LENGTH_CHECK_H_
