#ifndef REGATTA_OPS_PASSES_INDEX_BOUNDS_H_
#define REGATTA_OPS_PASSES_INDEX_BOUNDS_H_

#include <cstdint>
#include <limits>
#include <vector>

#include "ir/core/function.h"

namespace regatta::ops {

inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

// For each value, the size of the smallest table that it indexes as it is, or
// kUnbounded.
std::vector<int64_t> IndexBounds(const ir::Function& function);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_INDEX_BOUNDS_H_
