#include "framework/base/shape.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "framework/base/status_macros.h"

namespace regatta {

absl::Status CheckShape(absl::Span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a tensor has ", shape.size(), " dimensions; the limit is ", kMaxRank));
  }
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "shape ", ShapeToString(shape), " has a negative or unknown size"));
    }
    if (size > kMaxElements / elements) {
      return absl::InvalidArgumentError(
          absl::StrCat("shape ", ShapeToString(shape),
                       " is past the limit of 2^48 elements"));
    }
    elements *= std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

int64_t NumElements(absl::Span<const int64_t> shape) {
  int64_t elements = 1;
  for (int64_t size : shape) elements *= size;
  return elements;
}

Ints RowMajorStrides(absl::Span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim) {
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  }
  return strides;
}

std::string ShapeToString(absl::Span<const int64_t> shape) {
  if (shape.empty()) return "scalar";
  std::string text;
  for (int64_t size : shape) {
    absl::StrAppend(&text, text.empty() ? "" : "x",
                    size == kUnknownSize ? "?" : absl::StrCat(size));
  }
  return text;
}

absl::StatusOr<Shape> ParseShape(std::string_view text) {
  const std::string lower =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  Shape shape;
  if (lower == "scalar") return shape;
  for (std::string_view part : absl::StrSplit(lower, 'x')) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(part, &size) || size < 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", text, "' is not a shape: write sizes such as 8x128"));
    }
    shape.push_back(size);
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

std::string TensorType::ToString() const {
  return absl::StrCat(DataTypeName(dtype), "[",
                      shape.empty() ? "" : ShapeToString(shape), "]");
}

}  // namespace regatta
