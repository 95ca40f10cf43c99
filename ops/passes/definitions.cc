#include "ops/passes/definitions.h"

#include "framework/base/tensor.h"
#include "ops/defs/queries.h"

namespace regatta::ops {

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
  if (const ir::Op* op = Find(value, "broadcast")) value = op->inputs[0];
  const ir::Op* op = Find(value);
  const Tensor* constant = op == nullptr ? nullptr : ConstantValue(*op);
  if (constant == nullptr || constant->num_elements() == 0) return std::nullopt;
  const std::vector<double> numbers = constant->ToDoubles();
  for (const double number : numbers) {
    if (number != numbers[0]) return std::nullopt;
  }
  return numbers[0];
}

bool Definitions::KeepsMatrices(const ir::Op& op) const {
  return op.type == "broadcast" || (KindOf(op) == OpKind::kAlias &&
                                    MatrixShape(ShapeOf(op.inputs[0])) ==
                                        MatrixShape(ShapeOf(op.outputs[0])));
}

}  // namespace regatta::ops
