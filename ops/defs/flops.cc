#include "ops/defs/flops.h"

#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta::ops {

bool HasFlops(const ir::Op& op) {
  const OpDef* def = FindOp(op.type);
  return def != nullptr && def->flops;
}

int64_t FlopsOf(const ir::Function& function, const ir::Op& op) {
  if (!HasFlops(op)) return 0;
  return FindOp(op.type)->flops(
      {function.TypesOf(op.inputs), function.TypesOf(op.outputs), op.attrs});
}

}  // namespace regatta::ops
