#ifndef REGATTA_OPS_PASSES_VERIFY_H_
#define REGATTA_OPS_PASSES_VERIFY_H_

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ops {

// Checks that each value is defined once and before it is read or named, that
// each op is registered, and that its results have the types that it infers.
absl::Status Verify(const ir::Function& function);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_VERIFY_H_
