#ifndef REGATTA_OPS_PASSES_VERIFY_H_
#define REGATTA_OPS_PASSES_VERIFY_H_

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// Checks that each value is defined once and before it is read or named, and
// that results have the types that their op infers. An op without a definition,
// such as a user's Paddle op, is taken at its word.
absl::Status Verify(const ir::Function& function);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_VERIFY_H_
