#ifndef REGATTA_OPS_CPU_SIZES_H_
#define REGATTA_OPS_CPU_SIZES_H_

#include <cstdint>

#include "framework/base/round_up.h"

namespace regatta::cpu {

inline constexpr int64_t kFloatsPerCacheLine = 16;

// The size of the fewest near-equal parts of `total` that are within `limit`.
inline int64_t EvenPart(int64_t total, int64_t limit) {
  return CeilDiv(total, CeilDiv(total, limit));
}

inline int64_t FloatBytes(int64_t count) { return count * sizeof(float); }

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_SIZES_H_
