#ifndef REGATTA_FRAMEWORK_BASE_ROUND_UP_H_
#define REGATTA_FRAMEWORK_BASE_ROUND_UP_H_

#include <cstdint>

namespace regatta {

// For a >= 0 and b > 0.
inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_ROUND_UP_H_
