#include "ops/passes/definitions.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "framework/base/tensor.h"
#include "ops/defs/queries.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

// More ops than any fill is made of.
constexpr int kMaxDepth = 16;

}  // namespace

bool IsTooLong(DataType dtype, double number) {
  return dtype == DataType::kInt64 && std::abs(number) >= 0x1p53;
}

Shape MatrixShape(const Shape& shape) {
  const size_t rank = shape.size();
  return {rank < 2 ? 1 : shape[rank - 2], rank < 1 ? 1 : shape[rank - 1]};
}

const ir::Op* Definitions::Find(ir::ValueId value) {
  producers_.resize(function_.values.size(), -1);
  for (; seen_ops_ < function_.ops.size(); ++seen_ops_) {
    for (const ir::ValueId output : function_.ops[seen_ops_].outputs) {
      producers_[output] = static_cast<int>(seen_ops_);
    }
  }
  return producers_[value] < 0 ? nullptr : &function_.ops[producers_[value]];
}

const ir::Op* Definitions::Find(ir::ValueId value, std::string_view type) {
  const ir::Op* op = Find(value);
  return op != nullptr && op->type == type ? op : nullptr;
}

std::optional<double> Definitions::ScalarOf(ir::ValueId value) {
  if (const auto found = scalars_.find(value); found != scalars_.end()) {
    return found->second;
  }
  const ir::Op* op = Find(value);
  if (op == nullptr || depth_ == kMaxDepth) return std::nullopt;
  ++depth_;
  std::optional<double> number = ScalarOfResult(*op);
  --depth_;
  if (number && IsTooLong(DataTypeOf(value), *number)) number.reset();
  return scalars_[value] = number;
}

// Large tensors are not folded, and Paddle's `where` adds zeros to broadcast.
std::optional<double> Definitions::ScalarOfResult(const ir::Op& op) {
  if (const Tensor* constant = ConstantValue(op)) {
    const std::vector<double> numbers = constant->ToDoubles();
    const bool is_one_number =
        !numbers.empty() &&
        std::ranges::count(numbers, numbers[0]) == std::ssize(numbers);
    return is_one_number ? std::optional(numbers[0]) : std::nullopt;
  }
  const OpKind kind = KindOf(op);
  if (kind == OpKind::kAlias || kind == OpKind::kView) {
    return ScalarOf(op.inputs[0]);
  }
  if (kind != OpKind::kElementwise && kind != OpKind::kCast) {
    return std::nullopt;
  }
  std::vector<Tensor> operands;
  for (const ir::ValueId input : op.inputs) {
    const std::optional<double> number = ScalarOf(input);
    if (!number) return std::nullopt;
    operands.push_back(Tensor::Full({DataTypeOf(input), {}}, *number));
  }
  const auto results = EvaluateOp(op.type, operands, op.attrs);
  if (!results.ok()) return std::nullopt;
  return (*results)[0].ToDoubles()[0];
}

bool Definitions::KeepsMatrices(const ir::Op& op) const {
  return op.type == "broadcast" || (KindOf(op) == OpKind::kAlias &&
                                    MatrixShape(ShapeOf(op.inputs[0])) ==
                                        MatrixShape(ShapeOf(op.outputs[0])));
}

}  // namespace regatta::ops
