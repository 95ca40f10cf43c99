#include "ops/passes/folding.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "framework/base/status_macros.h"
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
  if (op.type == "transpose") {
    return std::ranges::is_sorted(op.attrs.IntList("perm"));
  }
  // These can keep the type only by keeping every element in its place.
  constexpr std::string_view kTypes[] = {
      "reshape", "broadcast",  "slice",       "concat",     "pad",
      "cast",    "reduce_sum", "reduce_prod", "reduce_max", "reduce_min"};
  return absl::c_linear_search(kTypes, op.type);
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
