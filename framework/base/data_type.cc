#include "framework/base/data_type.h"

#include <iterator>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace regatta {
namespace {

struct Traits {
  std::string_view name;
  int64_t size;
};

// In the order of DataType.
constexpr Traits kTraits[] = {
    {"bool", 1},    {"int8", 1},    {"uint8", 1},     {"int16", 2},
    {"int32", 4},   {"int64", 8},   {"float16", 2},   {"bfloat16", 2},
    {"float32", 4}, {"float64", 8}, {"complex64", 8}, {"complex128", 16},
};

}  // namespace

int64_t SizeOf(DataType dtype) { return kTraits[static_cast<int>(dtype)].size; }

std::string_view DataTypeName(DataType dtype) {
  return kTraits[static_cast<int>(dtype)].name;
}

absl::StatusOr<DataType> ParseDataType(std::string_view name) {
  for (size_t i = 0; i < std::size(kTraits); ++i) {
    if (absl::EqualsIgnoreCase(kTraits[i].name, name)) {
      return static_cast<DataType>(i);
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown data type '", name, "'"));
}

bool IsFloat(DataType dtype) {
  return dtype >= DataType::kFloat16 && dtype <= DataType::kFloat64;
}

bool IsInteger(DataType dtype) {
  return dtype >= DataType::kInt8 && dtype <= DataType::kInt64;
}

bool IsComputable(DataType dtype) {
  return dtype == DataType::kBool || dtype == DataType::kUInt8 ||
         dtype == DataType::kInt32 || dtype == DataType::kInt64 ||
         dtype == DataType::kFloat32 || dtype == DataType::kFloat64;
}

}  // namespace regatta
