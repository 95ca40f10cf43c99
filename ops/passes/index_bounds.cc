#include "ops/passes/index_bounds.h"

#include <algorithm>

#include "ops/defs/queries.h"

namespace regatta::ops {

std::vector<int64_t> IndexBounds(const ir::Function& function) {
  std::vector<int64_t> bounds(function.values.size(), kUnbounded);
  for (auto op = function.ops.rbegin(); op != function.ops.rend(); ++op) {
    const OpKind kind = KindOf(*op);
    if (PropertiesOf(*op).picks != Picks::kNothing) {
      const Shape& table = function.TypeOf(op->inputs[0]).shape;
      int64_t& bound = bounds[op->inputs[1]];
      bound = std::min(bound, table[op->attrs.Int("axis")]);
    } else if (kind == OpKind::kAlias || kind == OpKind::kView ||
               kind == OpKind::kJoin || kind == OpKind::kCast ||
               op->type == "select") {
      for (const ir::ValueId input : op->inputs) {
        bounds[input] = std::min(bounds[input], bounds[op->outputs[0]]);
      }
    }
  }
  return bounds;
}

}  // namespace regatta::ops
