#ifndef REGATTA_OPS_IMPORT_ATTENTION_OPS_H_
#define REGATTA_OPS_IMPORT_ATTENTION_OPS_H_

#include "ir/core/attrs.h"
#include "ops/defs/attention.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

// The core op's first result. Outside eval mode, it drops probabilities at
// `dropout_rate`.
Value EmitAttention(PaddleOp& op, AttentionOperands<Value> operands,
                    ir::Attrs attrs, double dropout_rate);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_ATTENTION_OPS_H_
