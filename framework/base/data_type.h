#ifndef REGATTA_FRAMEWORK_BASE_DATA_TYPE_H_
#define REGATTA_FRAMEWORK_BASE_DATA_TYPE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace regatta {

enum class DataType : uint8_t {
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

// Bytes in one element.
int64_t SizeOf(DataType dtype);

// NumPy's and Paddle's spelling, such as "float32".
std::string_view DataTypeName(DataType dtype);
absl::StatusOr<DataType> ParseDataType(std::string_view name);

bool IsFloat(DataType dtype);
bool IsInteger(DataType dtype);  // Not bool.

// Whether ops compute with `dtype`. The others are only stored and moved.
bool IsComputable(DataType dtype);

// Calls `visit` with a zero of the C++ type of `dtype`, which is computable.
template <typename Visitor>
decltype(auto) VisitDataType(DataType dtype, Visitor&& visit) {
  switch (dtype) {
    case DataType::kBool:
      return visit(false);
    case DataType::kUInt8:
      return visit(uint8_t{0});
    case DataType::kInt32:
      return visit(int32_t{0});
    case DataType::kInt64:
      return visit(int64_t{0});
    case DataType::kFloat64:
      return visit(0.0);
    default:
      return visit(0.0F);
  }
}

// How the parts of a partial value combine. Max and min keep a NaN.
enum class Reduction : uint8_t { kSum, kMax, kMin };

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_DATA_TYPE_H_
