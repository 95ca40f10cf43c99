#ifndef REGATTA_OPS_DEFS_CHECKS_H_
#define REGATTA_OPS_DEFS_CHECKS_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/defs/op_def.h"

// What the ops' `infer` functions share.

namespace regatta::ops {

using Inferred = absl::StatusOr<std::vector<TensorType>>;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// A set of dtypes.
enum class Accepts : uint8_t {
  kFloats,
  kNumbers,
  kBits,  // Bool and integers.
  kIndices,
  kComputable,
  kAnything,
};

absl::Status CheckDataType(DataType dtype, Accepts accepts);

absl::Status CheckOperandCount(Types inputs, size_t count);

// There are `count` operands, all of one accepted dtype.
absl::Status CheckOperands(Types inputs, size_t count, Accepts accepts);

absl::Status CheckSameDataType(const TensorType& a, const TensorType& b);

// `operand`, which messages call `name`, has exactly this shape.
absl::Status CheckOperandShape(std::string_view name, const TensorType& operand,
                               const Shape& shape);

struct AttrSpec {
  std::string_view name;
  ir::Attr::Kind kind = ir::Attr::Kind::kInt;  // A float may be an integer.
  bool required = true;
};

constexpr AttrSpec List(std::string_view name) {
  return {name, ir::Attr::Kind::kInts};
}
constexpr AttrSpec Optional(std::string_view name,
                            ir::Attr::Kind kind = ir::Attr::Kind::kInt) {
  return {name, kind, false};
}

// A misspelt attribute would otherwise read as zero, so any other is refused.
absl::Status CheckAttrs(const ir::Attrs& attrs,
                        std::initializer_list<AttrSpec> specs);

absl::Status CheckAxis(int64_t axis, const TensorType& operand);

// Each is an axis of `operand`, and none comes twice.
absl::Status CheckAxes(const Ints& axes, const TensorType& operand);

// The list has `length` entries from `least` to kMaxElements, so that adding a
// few of them cannot overflow.
absl::Status CheckList(const ir::Attrs& attrs, std::string_view name,
                       size_t length, int64_t least);

// The attribute "dtype", which is of an accepted type.
absl::StatusOr<DataType> ReadDataType(const ir::Attrs& attrs, Accepts accepts);

// The only result, if its shape is within the limits.
Inferred OneResult(DataType dtype, Shape shape);

std::vector<Shape> ShapesOf(Types types);

// The signature of an op that works along its attribute "axis".
Signature WholeAlongAxis(const OpView& op);

// The shape after a reduction along `axes`.
Shape ReducedShape(const Shape& shape, const Ints& axes, bool keep_dims);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_CHECKS_H_
