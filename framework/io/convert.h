#ifndef REGATTA_FRAMEWORK_IO_CONVERT_H_
#define REGATTA_FRAMEWORK_IO_CONVERT_H_

// Arrays rarely come in just the dtype that a model takes: NumPy's defaults are
// float64 and int64.

#include "absl/status/statusor.h"
#include "framework/base/data_type.h"
#include "framework/base/tensor.h"

namespace regatta {

// All real numbers and bools convert among each other.
bool IsConvertible(DataType from, DataType to);

// The tensor must be convertible to `dtype`. From floats to floats, values are
// rounded to the nearest and must be in range. Otherwise they must not change.
absl::StatusOr<Tensor> ConvertSafely(const Tensor& tensor, DataType dtype);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_CONVERT_H_
