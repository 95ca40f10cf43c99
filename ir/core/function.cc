#include "ir/core/function.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace regatta::ir {

Function::Function() = default;
Function::Function(const Function&) = default;
Function::Function(Function&&) noexcept = default;
Function& Function::operator=(const Function&) = default;
Function& Function::operator=(Function&&) noexcept = default;
Function::~Function() = default;

ValueId Function::AddValue(TensorType type) {
  values.push_back(std::move(type));
  return static_cast<ValueId>(values.size() - 1);
}

ValueIds Function::AddOp(Op op, absl::Span<const TensorType> output_types) {
  op.outputs.clear();
  for (const TensorType& type : output_types) {
    op.outputs.push_back(AddValue(type));
  }
  return ops.emplace_back(std::move(op)).outputs;
}

std::vector<TensorType> Function::TypesOf(absl::Span<const ValueId> ids) const {
  std::vector<TensorType> types;
  types.reserve(ids.size());
  for (ValueId id : ids) types.push_back(values[id]);
  return types;
}

std::vector<int> Function::Producers() const {
  std::vector<int> producers(values.size(), -1);
  for (size_t index = 0; index < ops.size(); ++index) {
    for (ValueId output : ops[index].outputs) {
      producers[output] = static_cast<int>(index);
    }
  }
  return producers;
}

std::vector<int> Function::UseCounts() const {
  std::vector<int> uses(values.size(), 0);
  for (const Op& op : ops) {
    for (ValueId input : op.inputs) ++uses[input];
  }
  for (const Binding& output : outputs) ++uses[output.value];
  return uses;
}

std::string DescribeOp(const Op& op) {
  if (op.origin == nullptr) return op.type;
  return absl::StrCat(op.origin->op_type, " '", op.origin->name, "'");
}

}  // namespace regatta::ir
