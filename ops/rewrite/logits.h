#ifndef REGATTA_OPS_REWRITE_LOGITS_H_
#define REGATTA_OPS_REWRITE_LOGITS_H_

#include <string_view>

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::rewrite {

// No kernel has ops from both sides of this op, which has no operand or result.
inline constexpr std::string_view kFenceOp = "fence";

// The ops of ops/defs/logits.h have no kernels. This writes them as products
// and loops over one block of classes at a time. A fence ends each block, or
// one loop would read the logits of several.
absl::Status ExpandLogits(ir::Function& function);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_LOGITS_H_
