#ifndef REGATTA_OPS_DECODE_LENGTH_CHECK_H_
#define REGATTA_OPS_DECODE_LENGTH_CHECK_H_

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// A cache keeps what was computed for earlier tokens, which must therefore not
// depend on how many follow. These are one decoder for two lengths. Import has
// folded the length into their constants, so it fails, naming the op, if one of
// those differs at a position that both have.
absl::Status CheckLengthHasNoEffect(ir::Function shorter, ir::Function longer);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DECODE_LENGTH_CHECK_H_
