#include <immintrin.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <string_view>

#include "framework/base/data_type.h"
#include "ops/cpu/attention/routines.h"
#include "ops/defs/random.h"

#define REGATTA_TARGET [[gnu::target("avx2,fma,f16c")]]

namespace regatta::cpu::attention {
namespace {

constexpr int kLanes = 8;
constexpr int kTileRows = 6;
using Vector = __m256;
using Mask [[gnu::vector_size(32)]] = uint32_t;

REGATTA_TARGET inline Vector Splat(float x) { return _mm256_set1_ps(x); }
REGATTA_TARGET inline Vector MulAdd(Vector a, Vector b, Vector c) {
  return _mm256_fmadd_ps(a, b, c);
}
REGATTA_TARGET inline Vector Max(Vector a, Vector b) {
  return _mm256_max_ps(a, b);
}
REGATTA_TARGET inline Vector ZipLow(Vector a, Vector b) {
  return _mm256_unpacklo_ps(a, b);
}
REGATTA_TARGET inline Vector ZipHigh(Vector a, Vector b) {
  return _mm256_unpackhi_ps(a, b);
}
REGATTA_TARGET inline __m128 Fold(Vector x) {
  return _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
}
REGATTA_TARGET inline Vector LoadFirst(const float* from, int64_t count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(
      from,
      _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), lanes));
}
REGATTA_TARGET inline __m128i LoadHalves(const std::byte* from) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from));
}
REGATTA_TARGET inline Vector LoadFloat16(const std::byte* from) {
  return _mm256_cvtph_ps(LoadHalves(from));
}
REGATTA_TARGET inline Vector LoadBFloat16(const std::byte* from) {
  return _mm256_castsi256_ps(
      _mm256_slli_epi32(_mm256_cvtepu16_epi32(LoadHalves(from)), 16));
}

#include "ops/cpu/attention/routines.inc"

}  // namespace

const Routines& Avx2Routines() {
  static constexpr Routines kRoutines = RoutinesNamed("avx2");
  return kRoutines;
}

}  // namespace regatta::cpu::attention
