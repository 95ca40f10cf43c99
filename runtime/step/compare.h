#ifndef REGATTA_RUNTIME_STEP_COMPARE_H_
#define REGATTA_RUNTIME_STEP_COMPARE_H_

#include "framework/base/tensor.h"

namespace regatta {

// How far a tensor is from the one that was expected.
struct Difference {
  // Infinite if the types differ, or a NaN or an infinity is on one side only.
  double max_abs_error = 0;
  double largest_value = 0;  // The largest finite magnitude that was expected.
  bool must_be_exact = false;  // Integers and bools have no rounding to excuse.

  // Whether the error is more than `tolerance` times the largest value.
  bool Exceeds(double tolerance) const {
    return max_abs_error > (must_be_exact ? 0 : tolerance * largest_value);
  }
};

// A mask such as -1e9, or a few outliers, would excuse any error in the other
// values. Those are compared as a group apart, and the result describes the
// group whose error is largest for its values.
Difference Compare(const Tensor& actual, const Tensor& expected);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_COMPARE_H_
