#include "framework/io/fit_array.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"

namespace regatta {
namespace {

// Images are stored in these dtypes, and labels have one number in a row.
bool MayHoldPixels(const ArrayRows& array) {
  const Shape& shape = array.type.shape;
  return (array.DtypeName() == "uint8" || array.DtypeName() == "uint16") &&
         !shape.empty() && array.type.num_elements() > shape[0];
}

// Pixels convert exactly, but few models take them unscaled.
absl::Status CheckIsMask(const Tensor& tensor, const std::string& stored,
                         DataType wanted) {
  if (ConvertSafely(tensor, DataType::kBool).ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "its dtype is ", stored, ", but it must be ", DataTypeName(wanted),
      ". Pixels usually need scaling, so convert it yourself"));
}

}  // namespace

Shape FitShape(Shape shape, const Shape& wanted) {
  if (shape.size() + 1 == wanted.size() && wanted.back() == 1) {
    shape.push_back(1);
  } else if (shape.size() == wanted.size() + 1 && shape.back() == 1) {
    shape.pop_back();
  }
  return shape;
}

absl::StatusOr<ArrayRows> FitArray(const ArrayRows& array,
                                   const TensorType& wanted) {
  if (!IsConvertible(array.type.dtype, wanted.dtype)) {
    return absl::InvalidArgumentError(
        absl::StrCat("its dtype is ", array.DtypeName(), ", but it must be ",
                     DataTypeName(wanted.dtype)));
  }
  const Shape shape = FitShape(array.type.shape, wanted.shape);
  const auto fits = [](int64_t want, int64_t size) {
    return want < 0 || want == size;
  };
  if (!std::ranges::equal(wanted.shape, shape, fits)) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is ", array.Describe(), ", but its shape must be ",
                     ShapeToString(wanted.shape)));
  }
  const bool must_be_mask = IsFloat(wanted.dtype) && MayHoldPixels(array);
  return Transformed(
      array, {wanted.dtype, shape},
      [wanted, must_be_mask, stored = array.DtypeName()](
          const Tensor& tensor) -> absl::StatusOr<Tensor> {
        if (must_be_mask) {
          REGATTA_RETURN_IF_ERROR(CheckIsMask(tensor, stored, wanted.dtype));
        }
        return ConvertSafely(
            tensor.Reshaped(FitShape(tensor.shape(), wanted.shape)),
            wanted.dtype);
      });
}

}  // namespace regatta
