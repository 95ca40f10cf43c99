#include "framework/io/convert.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

template <typename Number>
absl::Status OutOfRange(const Number& value, DataType dtype) {
  return absl::InvalidArgumentError(absl::StrCat(
      "it holds ", value, ", which does not fit in ", DataTypeName(dtype)));
}

// Rounds to the nearest.
absl::StatusOr<Tensor> FloatsToFloats(const Tensor& from, DataType dtype) {
  const std::vector<double> values = from.ToDoubles();
  Tensor result = Tensor::FromDoubles({dtype, from.shape()}, values);
  const std::vector<double> rounded = result.ToDoubles();
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isinf(rounded[i]) && !std::isinf(values[i])) {
      return OutOfRange(values[i], dtype);
    }
  }
  return result;
}

bool IsInt64(double value) {
  return value == std::trunc(value) && value >= -0x1p63 && value < 0x1p63;
}

absl::StatusOr<std::vector<int64_t>> WholeNumbers(const Tensor& from,
                                                  DataType dtype) {
  if (!IsFloat(from.dtype())) return from.ToInts();
  std::vector<int64_t> numbers;
  for (const double value : from.ToDoubles()) {
    if (!IsInt64(value)) {
      // With all its digits, since it may be very nearly whole.
      return OutOfRange(
          absl::StrFormat("%.*g", from.dtype() == DataType::kFloat64 ? 17 : 9,
                          value),
          dtype);
    }
    numbers.push_back(static_cast<int64_t>(value));
  }
  return numbers;
}

absl::StatusOr<Tensor> ConvertExactly(const Tensor& from, DataType dtype) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<int64_t> numbers,
                           WholeNumbers(from, dtype));
  Tensor result = Tensor::FromInts({dtype, from.shape()}, numbers);
  if (!IsFloat(dtype)) {
    const auto changed = std::ranges::mismatch(numbers, result.ToInts()).in1;
    if (changed != numbers.end()) return OutOfRange(*changed, dtype);
    return result;
  }
  const std::vector<double> rounded = result.ToDoubles();
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (!IsInt64(rounded[i]) ||
        static_cast<int64_t>(rounded[i]) != numbers[i]) {
      return OutOfRange(numbers[i], dtype);
    }
  }
  return result;
}

bool IsReal(DataType dtype) {
  return dtype == DataType::kBool || IsInteger(dtype) || IsFloat(dtype);
}

}  // namespace

bool IsConvertible(DataType from, DataType to) {
  return from == to || (IsReal(from) && IsReal(to));
}

absl::StatusOr<Tensor> ConvertSafely(const Tensor& tensor, DataType dtype) {
  const DataType from = tensor.dtype();
  if (from == dtype) return tensor;
  const auto convert =
      IsFloat(from) && IsFloat(dtype) ? FloatsToFloats : ConvertExactly;
  // A part at a time, since each passes through 64 bits.
  constexpr int64_t kPart = 4096;
  Tensor result({dtype, tensor.shape()});
  const int64_t count = tensor.num_elements();
  for (int64_t first = 0; first < count; first += kPart) {
    const Shape shape = {std::min(kPart, count - first)};
    auto* start = const_cast<std::byte*>(tensor.bytes()) + first * SizeOf(from);
    REGATTA_ASSIGN_OR_RETURN(const Tensor part,
                             convert(Tensor({from, shape}, start), dtype));
    std::memcpy(result.bytes() + first * SizeOf(dtype), part.bytes(),
                part.byte_size());
  }
  return result;
}

}  // namespace regatta
