#ifndef REGATTA_TESTS_PROPERTY_EVERY_SPLIT_H_
#define REGATTA_TESTS_PROPERTY_EVERY_SPLIT_H_

#include <vector>

#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/layout.h"
#include "ops/defs/signature.h"

namespace regatta {

// Every valid way to give each of `axes` to a factor, in any order, to a
// partial operand, or to nothing. With `inner_factors`, a factor that is a
// product is also split as either of two pieces.
std::vector<Assignment> EveryAssignment(const ops::Signature& signature,
                                        const Axes& axes, bool inner_factors);

}  // namespace regatta

#endif  // REGATTA_TESTS_PROPERTY_EVERY_SPLIT_H_
