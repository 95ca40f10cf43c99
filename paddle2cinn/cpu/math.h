#ifndef REGATTA_PADDLE2CINN_CPU_MATH_H_
#define REGATTA_PADDLE2CINN_CPU_MATH_H_

#include "paddle2cinn/loop/body.h"

namespace regatta::cinn {

// Rewrites the common float32 functions as arithmetic without branches, which
// vectorises. Every function that is left is one of C's.
Body ExpandMath(const Body& body);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_CPU_MATH_H_
