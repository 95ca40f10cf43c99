#include <immintrin.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <string_view>

#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "ops/cpu/attention/routines.h"
#include "ops/defs/random.h"

#define REGATTA_TARGET

namespace regatta::cpu::attention {
namespace {

constexpr int kLanes = 4;
constexpr int kTileRows = 4;
using Vector = __m128;
using Mask [[gnu::vector_size(16)]] = uint32_t;

Vector Splat(float x) { return _mm_set1_ps(x); }
Vector MulAdd(Vector a, Vector b, Vector c) { return a * b + c; }
Vector Max(Vector a, Vector b) { return _mm_max_ps(a, b); }
Vector ZipLow(Vector a, Vector b) { return _mm_unpacklo_ps(a, b); }
Vector ZipHigh(Vector a, Vector b) { return _mm_unpackhi_ps(a, b); }
__m128 Fold(Vector x) { return x; }
Vector LoadFirst(const float* from, int64_t count) {
  return _mm_setr_ps(from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                     0);
}

Vector LoadHalves(DataType dtype, const std::byte* from) {
  float floats[kLanes];
  HalvesToFloats(dtype, from, kLanes, floats);
  return _mm_loadu_ps(floats);
}
Vector LoadFloat16(const std::byte* from) {
  return LoadHalves(DataType::kFloat16, from);
}
Vector LoadBFloat16(const std::byte* from) {
  return LoadHalves(DataType::kBFloat16, from);
}

#include "ops/cpu/attention/routines.inc"

}  // namespace

const Routines& PlainRoutines() {
  static constexpr Routines kRoutines = RoutinesNamed("plain");
  return kRoutines;
}

}  // namespace regatta::cpu::attention
