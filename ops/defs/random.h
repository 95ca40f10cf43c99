#ifndef REGATTA_OPS_DEFS_RANDOM_H_
#define REGATTA_OPS_DEFS_RANDOM_H_

#include <cstdint>
#include <limits>

#include "ops/defs/example.h"

// The numbers of random_uniform, which attention's dropout draws too.

namespace regatta::ops {

// MixBits keeps 0, so seed 0 would otherwise begin with exactly 0.
inline uint64_t RandomKey(int64_t seed) {
  return MixBits(static_cast<uint64_t>(seed) ^ 0x9e3779b97f4a7c15);
}

// The key goes in twice, so that no seed's numbers are a shift of another's.
template <typename T>
T RandomUniform(uint64_t key, uint64_t counter) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  constexpr T kUnit = T{1} / static_cast<T>(uint64_t{1} << kDigits);
  const uint64_t bits = MixBits(MixBits(counter + key) ^ key);
  return static_cast<T>(static_cast<int64_t>(bits >> (64 - kDigits))) * kUnit;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_RANDOM_H_
