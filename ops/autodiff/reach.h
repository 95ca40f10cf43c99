#ifndef REGATTA_OPS_AUTODIFF_REACH_H_
#define REGATTA_OPS_AUTODIFF_REACH_H_

#include "ir/core/function.h"

namespace regatta::ops {

// Whether a backward pass reaches a value: always, never, or if the bool scalar
// with this id is true. Where it does not, as behind a branch that was not
// taken, our gradient is zeros and Paddle has none.
using Reach = ir::ValueId;

inline constexpr Reach kNeverReached = -1;
inline constexpr Reach kAlwaysReached = -2;

inline bool IsConditional(Reach reach) { return reach >= 0; }

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_REACH_H_
