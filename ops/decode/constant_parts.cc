#include "ops/decode/constant_parts.h"

#include <algorithm>
#include <cstddef>

#include "framework/base/status_macros.h"
#include "ops/defs/queries.h"
#include "ops/defs/registry.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {

ConstantParts::ConstantParts(ir::Function function)
    : function_(std::move(function)),
      producers_(function_.Producers()),
      builder_(function_) {}

std::optional<std::vector<Selection>> ConstantParts::OperandParts(
    const ir::Op& op, const Selection& part) const {
  const OpKind kind = KindOf(op);
  const bool is_view = kind == OpKind::kAlias ||
                       (kind == OpKind::kView && !op.attrs.Has("starts"));
  if (!is_view && kind != OpKind::kElementwise && kind != OpKind::kCast) {
    return std::nullopt;
  }
  const std::vector<TensorType> inputs = function_.TypesOf(op.inputs);
  const std::vector<TensorType> outputs = function_.TypesOf(op.outputs);
  const Signature signature =
      FindOp(op.type)->signature({inputs, outputs, op.attrs});
  std::map<int, Runs> cuts;  // By factor.
  for (size_t dim = 0; dim < part.size(); ++dim) {
    if (part[dim] == Runs{{0, outputs[0].shape[dim]}}) continue;
    const DimFactors& factors = signature.results[0][dim];
    if (factors.size() != 1 ||
        signature.factors[factors[0]].kind != FactorKind::kParallel) {
      return std::nullopt;
    }
    cuts[factors[0]] = part[dim];
  }
  std::vector<Selection> parts(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int dim = 0; dim < inputs[i].rank(); ++dim) {
      const DimFactors& factors = signature.operands[i][dim];
      const bool is_cut =
          std::ranges::any_of(factors, [&](int f) { return cuts.contains(f); });
      if (is_cut && factors.size() != 1) return std::nullopt;
      parts[i].push_back(is_cut ? cuts[factors[0]]
                                : Runs{{0, inputs[i].shape[dim]}});
    }
  }
  return parts;
}

absl::StatusOr<Tensor> ConstantParts::Compute(ir::ValueId value,
                                              const Selection& part) {
  if (const auto found = latest_.find(value);
      found != latest_.end() && found->second.first == part) {
    return found->second.second;
  }
  const ir::Op& op = function_.ops[producers_[value]];
  const std::optional<std::vector<Selection>> parts = OperandParts(op, part);
  if (!parts) {
    const Tensor whole = builder_.DemandConstant(value, "a constant");
    REGATTA_RETURN_IF_ERROR(builder_.status());
    return Select(whole, part);
  }
  std::vector<Tensor> operands(parts->size());
  for (size_t i = 0; i < operands.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(operands[i], Compute(op.inputs[i], (*parts)[i]));
  }
  ir::Attrs attrs = op.attrs;
  if (attrs.Has("shape")) attrs.Set("shape", SelectionShape(part));
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                           EvaluateOp(op.type, operands, attrs));
  latest_[value] = {part, results[0]};
  return results[0];
}

}  // namespace regatta::ops
