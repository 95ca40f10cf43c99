#include "ops/defs/queries.h"

#include <algorithm>
#include <iterator>

#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta::ops {
namespace {

using ir::Read;
using ir::Role;

// For a view that has to move single elements, and not whole rows.
constexpr double kOperationsToMoveAnElement = 8;

Role RoleOf(const ir::Function& function, const ir::Op& op) {
  // Empty tensors cost the reference kernels nothing, so loops never see one.
  const auto is_loopable = [&](ir::ValueId value) {
    const TensorType& type = function.TypeOf(value);
    return HasArithmetic(type.dtype) && type.num_elements() > 0;
  };
  if (op.outputs.size() != 1 || !is_loopable(op.outputs[0])) {
    return Role::kOpaque;
  }
  const OpProperties& properties = PropertiesOf(op);
  const bool skips_empty =
      properties.kind == OpKind::kJoin && op.inputs.size() > 1;
  const bool is_float = IsFloat(function.TypeOf(op.outputs[0]).dtype);
  if ((!skips_empty && !std::ranges::all_of(op.inputs, is_loopable)) ||
      properties.fused_types ==
          (is_float ? FusedTypes::kNotFloats : FusedTypes::kFloats)) {
    return Role::kOpaque;
  }
  switch (properties.kind) {
    case OpKind::kOpaque:
    case OpKind::kConstant:
      return Role::kOpaque;
    case OpKind::kAlias:
      return Role::kAlias;
    case OpKind::kView:
      return Role::kView;
    case OpKind::kJoin:
      return Role::kRoot;
    default:
      return FailureOf(function, op) == Failure::kNone ? Role::kCompute
                                                       : Role::kChecked;
  }
}

}  // namespace

const OpProperties& PropertiesOf(std::string_view type) {
  static constexpr OpProperties kDefaults;
  const OpDef* def = FindOp(type);
  return def == nullptr ? kDefaults : def->properties;
}

const Tensor* ConstantValue(const ir::Op& op) {
  // Planning asks this of every op, and the first test spares it the lookup.
  return op.inputs.empty() && KindOf(op) == OpKind::kConstant
             ? &op.attrs.Literal("value")
             : nullptr;
}

Failure FailureOf(const ir::Function& function, const ir::Op& op) {
  const Failure failure = PropertiesOf(op).failure;
  return failure == Failure::kDivisionByZero &&
                 IsFloat(function.TypeOf(op.outputs[0]).dtype)
             ? Failure::kNone
             : failure;
}

double OperationsPerElement(const ir::Op& op) {
  const OpDef* def = FindOp(op.type);
  if (def == nullptr) return OpProperties().operations;
  if (def->flops) return 0;
  if (def->properties.kind == OpKind::kView) {
    const Ints& perm = op.attrs.IntList("perm");
    if (!perm.empty() && perm.back() != std::ssize(perm) - 1) {
      return kOperationsToMoveAnElement;
    }
  }
  return def->properties.operations;
}

ir::OpTraits FusionTraits(const ir::Function& function, const ir::Op& op) {
  if (!op.regions.empty()) return {Role::kBarrier};
  ir::OpTraits traits{RoleOf(function, op)};
  if (traits.role == Role::kOpaque) return traits;
  const int64_t written = function.TypeOf(op.outputs[0]).num_elements();
  for (const ir::ValueId input : op.inputs) {
    const int64_t read = function.TypeOf(input).num_elements();
    traits.reads.push_back(
        read < written && traits.role != Role::kRoot   ? Read::kRepeatedly
        : read > written && traits.role == Role::kView ? Read::kSomeOnce
                                                       : Read::kEachOnce);
  }
  if (KindOf(op) == OpKind::kGather) traits.reads[0] = Read::kFromMemory;
  return traits;
}

}  // namespace regatta::ops
