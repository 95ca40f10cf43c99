#include "auto_parallel/spmd_rules/rule_def.h"

#include <numeric>

#include "absl/algorithm/container.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {

std::vector<Shape> OpCall::PresentInputs() const {
  std::vector<Shape> present;
  for (const std::optional<Shape>& shape : inputs) {
    if (shape) present.push_back(*shape);
  }
  return present;
}

absl::StatusOr<int> OpCall::Axis(std::string_view attr, int rank) const {
  return NormalizeAxis(attr, attrs.Int(attr), rank);
}

absl::StatusOr<Ints> OpCall::DistinctAxes(std::string_view attr,
                                          int rank) const {
  Ints axes;
  for (int64_t given : attrs.IntList(attr)) {
    REGATTA_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(attr, given, rank));
    if (absl::c_linear_search(axes, axis)) {
      return Refuse("'", attr, "' names dimension ", axis, " twice");
    }
    axes.push_back(axis);
  }
  return axes;
}

absl::StatusOr<int> NormalizeAxis(std::string_view attr, int64_t axis,
                                  int rank) {
  if (axis < -rank || axis >= rank) {
    return Refuse("'", attr, "' ", axis, " is outside [", -rank, ", ", rank,
                  ")");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

DataType DtypeOfSlot(std::string_view slot) {
  if (slot.starts_with("#condition")) return DataType::kBool;
  const bool is_statistic = slot == "#mean" || slot == "#variance";
  return slot.starts_with('#') && !is_statistic ? DataType::kInt64
                                                : DataType::kFloat32;
}

Ints AllAxes(int rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

ops::Signature Linear(ops::Signature signature,
                      absl::Span<const int> operands) {
  signature.linear.push_back(
      {Reduction::kSum, {operands.begin(), operands.end()}});
  return signature;
}

ops::Signature Bilinear(ops::Signature signature, int first, int second) {
  return Linear(Linear(std::move(signature), {first}), {second});
}

ops::Signature Moving(ops::Signature signature,
                      absl::Span<const int> operands) {
  signature.linear = ops::MovementLinearity(DataType::kFloat32, operands);
  return signature;
}

std::vector<int> AllOperands(const ops::Signature& signature) {
  std::vector<int> operands(signature.operands.size());
  std::iota(operands.begin(), operands.end(), 0);
  return operands;
}

absl::StatusOr<Shape> ShapeOf(const ops::Signature& signature,
                              const ops::TensorFactors& tensor) {
  Shape shape;
  for (const ops::DimFactors& dim : tensor) {
    Shape sizes;
    for (int factor : dim) sizes.push_back(signature.factors[factor].size);
    REGATTA_RETURN_IF_ERROR(CheckShape(sizes));
    shape.push_back(NumElements(sizes));
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

}  // namespace regatta::spmd
