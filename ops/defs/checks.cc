#include "ops/defs/checks.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

using Kind = ir::Attr::Kind;

// Whether `dtype` is in the set, and the set in words.
std::pair<bool, std::string_view> Membership(DataType dtype, Accepts accepts) {
  const bool computable = HasArithmetic(dtype);
  switch (accepts) {
    case Accepts::kFloats:
      return {computable && IsFloat(dtype), "a float"};
    case Accepts::kNumbers:
      return {computable && dtype != DataType::kBool,
              "uint8, int32, int64 or a float"};
    case Accepts::kBits:
      return {computable && !IsFloat(dtype), "bool, uint8, int32 or int64"};
    case Accepts::kIndices:
      return {dtype == DataType::kInt32 || dtype == DataType::kInt64,
              "indices of int32 or int64"};
    case Accepts::kComputable:
      return {computable, "bool, uint8, int32, int64 or a float"};
    case Accepts::kAnything:
      break;
  }
  return {true, "anything"};
}

std::string_view KindName(Kind kind) {
  switch (kind) {
    case Kind::kInt:
      return "an integer";
    case Kind::kFloat:
      return "a number";
    case Kind::kInts:
      return "a list of integers";
    case Kind::kString:
      return "a string";
    case Kind::kTensor:
      break;
  }
  return "a tensor";
}

}  // namespace

absl::Status CheckDataType(DataType dtype, Accepts accepts) {
  const auto [accepted, wanted] = Membership(dtype, accepts);
  if (accepted) return absl::OkStatus();
  return Refuse("takes ", wanted, ", not ", DataTypeName(dtype));
}

absl::Status CheckOperandCount(Types inputs, size_t count) {
  if (inputs.size() == count) return absl::OkStatus();
  return Refuse("takes ", count, count == 1 ? " operand" : " operands",
                ", not ", inputs.size());
}

absl::Status CheckOperands(Types inputs, size_t count, Accepts accepts) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, count));
  for (const TensorType& input : inputs) {
    REGATTA_RETURN_IF_ERROR(CheckDataType(input.dtype, accepts));
    REGATTA_RETURN_IF_ERROR(CheckSameDataType(inputs[0], input));
  }
  return absl::OkStatus();
}

absl::Status CheckSameDataType(const TensorType& a, const TensorType& b) {
  if (a.dtype == b.dtype) return absl::OkStatus();
  return Refuse("operands ", a.ToString(), " and ", b.ToString(),
                " differ in dtype");
}

absl::Status CheckOperandShape(std::string_view name, const TensorType& operand,
                               const Shape& shape) {
  if (operand.shape == shape) return absl::OkStatus();
  return Refuse(name, " must have shape ", ShapeToString(shape), ", not ",
                ShapeToString(operand.shape));
}

absl::Status CheckAttrs(const ir::Attrs& attrs,
                        std::initializer_list<AttrSpec> specs) {
  for (const auto& [name, value] : attrs.entries()) {
    const AttrSpec* spec =
        std::ranges::find(specs, std::string_view(name), &AttrSpec::name);
    if (spec == specs.end()) return Refuse("has no attribute '", name, "'");
    const bool widens =
        spec->kind == Kind::kFloat && value.kind() == Kind::kInt;
    if (value.kind() != spec->kind && !widens) {
      return Refuse("attribute '", name, "' must be ", KindName(spec->kind));
    }
  }
  for (const AttrSpec& spec : specs) {
    if (spec.required && !attrs.Has(spec.name)) {
      return Refuse("needs the attribute '", spec.name, "'");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAxis(int64_t axis, const TensorType& operand) {
  if (axis >= 0 && axis < operand.rank()) return absl::OkStatus();
  return Refuse(operand.ToString(), " has no axis ", axis);
}

absl::Status CheckAxes(const Ints& axes, const TensorType& operand) {
  std::vector<bool> seen(operand.rank());
  for (int64_t axis : axes) {
    REGATTA_RETURN_IF_ERROR(CheckAxis(axis, operand));
    if (seen[axis]) return Refuse("axis ", axis, " is given twice");
    seen[axis] = true;
  }
  return absl::OkStatus();
}

absl::Status CheckList(const ir::Attrs& attrs, std::string_view name,
                       size_t length, int64_t least) {
  const Ints& list = attrs.IntList(name);
  const auto in_range = [&](int64_t entry) {
    return entry >= least && entry <= kMaxElements;
  };
  if (list.size() == length && absl::c_all_of(list, in_range)) {
    return absl::OkStatus();
  }
  return Refuse("'", name, "' must have ", length, " entries from ", least,
                " to 2^48, but is [", absl::StrJoin(list, ","), "]");
}

absl::StatusOr<DataType> ReadDataType(const ir::Attrs& attrs, Accepts accepts) {
  const int64_t number = attrs.Int("dtype");
  if (number < 0 || number > static_cast<int64_t>(DataType::kComplex128)) {
    return Refuse(number, " is not a dtype");
  }
  REGATTA_RETURN_IF_ERROR(CheckDataType(attrs.Type("dtype"), accepts));
  return attrs.Type("dtype");
}

Inferred OneResult(DataType dtype, Shape shape) {
  REGATTA_RETURN_IF_ERROR(CheckShape(shape));
  std::vector<TensorType> results;
  results.push_back({dtype, std::move(shape)});
  return results;
}

std::vector<Shape> ShapesOf(Types types) {
  std::vector<Shape> shapes;
  shapes.reserve(types.size());
  for (const TensorType& type : types) shapes.push_back(type.shape);
  return shapes;
}

Signature WholeAlongAxis(const OpView& op) {
  return WholeAlongSignature(ShapesOf(op.inputs), ShapesOf(op.outputs),
                             {op.attrs.Int("axis")});
}

Shape ReducedShape(const Shape& shape, const Ints& axes, bool keep_dims) {
  Shape reduced;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (!absl::c_linear_search(axes, dim)) {
      reduced.push_back(shape[dim]);
    } else if (keep_dims) {
      reduced.push_back(1);
    }
  }
  return reduced;
}

}  // namespace regatta::ops
