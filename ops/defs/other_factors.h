#ifndef REGATTA_OPS_DEFS_OTHER_FACTORS_H_
#define REGATTA_OPS_DEFS_OTHER_FACTORS_H_

#include "framework/base/data_type.h"
#include "ops/defs/gradient.h"

// For the gradient of a product of many factors, some of which may be zero.

namespace regatta::ops {

// The product of all factors but `x`, from the product of those that are not
// zero and the count of those that are.
inline Term OtherFactors(Term x, Term product, Term zeros) {
  const Term is_zero = Apply("equal", x, 0);
  const Term others_are_not =
      Apply("equal", zeros, CastTerm(is_zero, zeros.dtype()));
  return SelectTerm(others_are_not, product / SelectTerm(is_zero, 1, x), 0);
}

inline Term CountZero(Term x) {
  return CastTerm(Apply("equal", x, 0), DataType::kInt32);
}

inline Term WithoutZero(Term x) {
  return SelectTerm(Apply("equal", x, 0), 1, x);
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_OTHER_FACTORS_H_
