#ifndef REGATTA_OPS_CPU_AVX2_VECTOR_H_
#define REGATTA_OPS_CPU_AVX2_VECTOR_H_

#include <immintrin.h>

#include <cstdint>

// Functions are compiled for AVX2 one by one. A compiler flag would also apply
// to the inline functions of other headers, and the linker might then give
// those copies to code that must run on any processor.
#define REGATTA_AVX2 [[gnu::target("avx2,fma")]]
#define REGATTA_AVX2_INLINE \
  [[gnu::target("avx2,fma"), gnu::always_inline]] inline

namespace regatta::cpu::avx2 {

using Vector = __m256;
inline constexpr int64_t kLanes = 8;

REGATTA_AVX2_INLINE Vector Splat(float value) { return _mm256_set1_ps(value); }
REGATTA_AVX2_INLINE Vector Load(const float* from) {
  return _mm256_loadu_ps(from);
}
REGATTA_AVX2_INLINE void Store(float* to, Vector value) {
  _mm256_storeu_ps(to, value);
}
REGATTA_AVX2_INLINE Vector MulAdd(Vector a, Vector b, Vector c) {
  return _mm256_fmadd_ps(a, b, c);
}

REGATTA_AVX2_INLINE __m256i FirstLanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// These touch at most `count` elements. The other lanes load as zero.
REGATTA_AVX2_INLINE Vector Load(const float* from, int64_t count) {
  return count >= kLanes ? Load(from)
                         : _mm256_maskload_ps(from, FirstLanes(count));
}
REGATTA_AVX2_INLINE void Store(float* to, Vector value, int64_t count) {
  if (count >= kLanes) {
    Store(to, value);
    return;
  }
  // AMD's masked store is microcoded, and several times slower than this.
  __m128 part = _mm256_castps256_ps128(value);
  if (count >= 4) {
    _mm_storeu_ps(to, part);
    part = _mm256_extractf128_ps(value, 1);
    to += 4;
    count -= 4;
  }
  if (count >= 2) {
    _mm_storeu_si64(to, _mm_castps_si128(part));
    part = _mm_movehl_ps(part, part);
    to += 2;
    count -= 2;
  }
  if (count >= 1) _mm_store_ss(to, part);
}

// The instructions give their second operand for a NaN, so Relu makes it 0 and
// Clamp keeps it.
REGATTA_AVX2_INLINE Vector Relu(Vector x) { return _mm256_max_ps(x, Splat(0)); }
REGATTA_AVX2_INLINE Vector Clamp(Vector x, Vector low, Vector high) {
  return _mm256_min_ps(high, _mm256_max_ps(low, x));
}

// Within about 2e-7, relatively. Gives 0 below -87.7 and infinity above 88.4.
REGATTA_AVX2_INLINE Vector Exp(Vector x) {
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  x = Clamp(x, Splat(-88.0F), Splat(89.0F));
  const __m256i power = _mm256_cvtps_epi32(x * Splat(1.44269504F));
  const Vector n = _mm256_cvtepi32_ps(power);
  const Vector r =
      MulAdd(n, Splat(2.12194440e-4F), MulAdd(n, Splat(-0.693359375F), x));
  Vector series = MulAdd(Splat(1.0F / 720), r, Splat(1.0F / 120));
  series = MulAdd(series, r, Splat(1.0F / 24));
  series = MulAdd(series, r, Splat(1.0F / 6));
  series = MulAdd(series, r, Splat(0.5F));
  series = MulAdd(series, r, Splat(1.0F));
  series = MulAdd(series, r, Splat(1.0F));
  return series * _mm256_castsi256_ps(_mm256_slli_epi32(
                      _mm256_add_epi32(power, _mm256_set1_epi32(127)), 23));
}

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_VECTOR_H_
