#include "ops/passes/folding.h"

#include <algorithm>
#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/queries.h"
#include "ops/defs/registry.h"

namespace regatta::ops {
namespace {

// A double, because any number of operands may have 2^48 elements each.
double TotalElements(Types types) {
  double total = 0;
  for (const TensorType& type : types) total += type.num_elements();
  return total;
}

}  // namespace

bool IsPure(const ir::Op& op) {
  const OpDef* def = FindOp(op.type);
  return def != nullptr && !def->is_random && op.regions.empty();
}

bool IsIdentity(const ir::Op& op, Types inputs, Types outputs) {
  if (inputs.size() != 1 || inputs != outputs) return false;
  const OpProperties& properties = PropertiesOf(op);
  switch (properties.kind) {
    // Unless it permutes, each of these can keep the type only by keeping every
    // element in its place.
    case OpKind::kAlias:
    case OpKind::kView:
    case OpKind::kJoin:
    case OpKind::kCast:
    case OpKind::kReduction:
      return !properties.stops_gradient &&
             std::ranges::is_sorted(op.attrs.IntList("perm"));
    default:
      return false;
  }
}

bool IsWorthFolding(Types inputs, Types outputs) {
  return TotalElements(outputs) <=
         std::max<double>(kMaxFoldedElements, TotalElements(inputs));
}

ir::Op ConstantFor(const ir::Op& replaced, Tensor value) {
  return {.type = "constant",
          .attrs = {{"value", std::move(value)}},
          .origin = replaced.origin};
}

absl::Status WithOrigin(const absl::Status& error,
                        const std::shared_ptr<const ir::Origin>& origin) {
  if (origin == nullptr) return error;
  return Annotate(error, ir::DescribeOp({.origin = origin}));
}

}  // namespace regatta::ops
