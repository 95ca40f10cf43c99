#ifndef REGATTA_OPS_DEFS_ATTENTION_LOOPS_H_
#define REGATTA_OPS_DEFS_ATTENTION_LOOPS_H_

#include "absl/status/status.h"
#include "ir/core/attrs.h"
#include "ops/defs/rows.h"

// The `evaluate` of attention and of its gradient: one query at a time.

namespace regatta::ops {

absl::Status EvaluateAttention(const ir::Attrs& attrs, Inputs inputs,
                               Outputs outputs);
absl::Status EvaluateAttentionGrad(const ir::Attrs& attrs, Inputs inputs,
                                   Outputs outputs);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_ATTENTION_LOOPS_H_
