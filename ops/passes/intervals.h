#ifndef REGATTA_OPS_PASSES_INTERVALS_H_
#define REGATTA_OPS_PASSES_INTERVALS_H_

#include <limits>
#include <optional>
#include <set>

#include "ir/core/function.h"
#include "ops/passes/definitions.h"
#include "ops/passes/diagonals.h"

// How low and how high the numbers of a mask can be.

namespace regatta::ops {

struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);

// Holds the elements of `value`, or only those on the diagonals of `band`. The
// weights in `trained` are taken to stay far smaller than any mask's fill.
Interval IntervalOf(ir::ValueId value, std::optional<DiagonalRange> band,
                    Definitions& definitions,
                    const std::set<ir::ValueId>& trained);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_INTERVALS_H_
