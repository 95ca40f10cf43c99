#ifndef REGATTA_OPS_DEFS_CACHE_H_
#define REGATTA_OPS_DEFS_CACHE_H_

#include <string_view>
#include <vector>

#include "ir/core/function.h"

// A *cache* is state that one kCacheWriteOp extends at each step. It starts as
// zeros, changes in place, and has a row for each row of the batch.

namespace regatta::ops {

// cache_write(cache, positions, updates)
//   `cache` [B,T,...] with cache[b, positions[b,i]] = updates[b,i], for indices
//   `positions` [B,n] and `updates` [B,n,...]. A position outside [0, T) fails
//   the run. If a row has one twice, either update may stay.
inline constexpr std::string_view kCacheWriteOp = "cache_write";

// The input that says where in its row each token of a step is.
inline constexpr std::string_view kPositionsInput = "regatta.positions";

inline bool IsCacheWrite(const ir::Op& op) { return op.type == kCacheWriteOp; }

// For each value, whether it is a cache, before or after its write.
inline std::vector<bool> FindCaches(const ir::Function& function) {
  std::vector<bool> is_cache(function.values.size());
  for (const ir::Op& op : function.ops) {
    if (!IsCacheWrite(op)) continue;
    is_cache[op.inputs[0]] = true;
    is_cache[op.outputs[0]] = true;
  }
  return is_cache;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_CACHE_H_
