#ifndef REGATTA_FRAMEWORK_IO_FIT_ARRAY_H_
#define REGATTA_FRAMEWORK_IO_FIT_ARRAY_H_

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/io/array_rows.h"

namespace regatta {

// `shape` with a last dimension of size 1 added or dropped, where `wanted` asks
// for that: labels come both as N and as Nx1.
Shape FitShape(Shape shape, const Shape& wanted);

// `array` as an input of type `wanted`, whose sizes may be unknown. Its values
// are converted, and checked, as they are read; see ConvertSafely.
absl::StatusOr<ArrayRows> FitArray(const ArrayRows& array,
                                   const TensorType& wanted);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_FIT_ARRAY_H_
