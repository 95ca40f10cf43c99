#include "ops/cpu/avx2/rows.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "ops/cpu/avx2/vector.h"

namespace regatta::cpu::avx2 {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

REGATTA_AVX2_INLINE Vector LoadOr(const float* from, int64_t count,
                                  float fill) {
  return _mm256_blendv_ps(Splat(fill), Load(from, count),
                          _mm256_castsi256_ps(FirstLanes(count)));
}

// Each gives its result in every lane.
REGATTA_AVX2_INLINE Vector MaxOfLanes(Vector x) {
  x = _mm256_max_ps(x, _mm256_permute2f128_ps(x, x, 1));
  x = _mm256_max_ps(x, _mm256_permute_ps(x, 0b01001110));
  return _mm256_max_ps(x, _mm256_permute_ps(x, 0b10110001));
}
REGATTA_AVX2_INLINE Vector SumOfLanes(Vector x) {
  x += _mm256_permute2f128_ps(x, x, 1);
  x += _mm256_permute_ps(x, 0b01001110);
  return x + _mm256_permute_ps(x, 0b10110001);
}

// The maximum may miss a NaN, but the sum does not.
REGATTA_AVX2 void Softmax(const float* in, float* out, int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  const int64_t rest = count - whole;
  const Vector last = LoadOr(in + whole, rest, -kInfinity);
  Vector max = last;
  for (int64_t i = 0; i < whole; i += kLanes) {
    max = _mm256_max_ps(max, Load(in + i));
  }
  max = MaxOfLanes(max);

  // Sums of runs keep a long row's rounding error small.
  constexpr int64_t kRun = 128 * kLanes;
  const Vector last_power = Exp(last - max);
  Vector sum = last_power;
  for (int64_t start = 0; start < whole; start += kRun) {
    Vector run_sum = Splat(0);
    const int64_t end = std::min(whole, start + kRun);
    for (int64_t i = start; i < end; i += kLanes) {
      const Vector power = Exp(Load(in + i) - max);
      Store(out + i, power);
      run_sum += power;
    }
    sum += run_sum;
  }
  const Vector scale = Splat(1) / SumOfLanes(sum);
  for (int64_t i = 0; i < whole; i += kLanes) {
    Store(out + i, Load(out + i) * scale);
  }
  Store(out + whole, last_power * scale, rest);
}

}  // namespace

void SoftmaxRow(const float* in, float* out, int64_t count) {
  Softmax(in, out, count);
}

}  // namespace regatta::cpu::avx2
