#include "ops/cpu/avx2/winograd_tiles.h"

#include <algorithm>
#include <bit>

#include "ops/cpu/sizes.h"

namespace regatta::cpu::avx2 {
namespace {

// Magnitudes are in the order of their bits, with NaNs last.
REGATTA_AVX2 int32_t LargestBits(const float* values, int64_t count) {
  __m256i largest = _mm256_setzero_si256();
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector size = _mm256_andnot_ps(Splat(-0.0F), Load(values + i));
    largest = _mm256_max_epi32(largest, _mm256_castps_si256(size));
  }
  int32_t lanes[kLanes];
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(lanes), largest);
  return std::ranges::max(lanes);
}

}  // namespace

float LargestMagnitude(const float* values, int64_t count) {
  return std::bit_cast<float>(LargestBits(values, count));
}

const float* PixelAtTap(const ConvGeometry& conv, const float* image, int64_t y,
                        int64_t x, int tap) {
  y += tap / kWindow - conv.y.pad;
  x += tap % kWindow - conv.x.pad;
  if (y < 0 || y >= conv.y.input || x < 0 || x >= conv.x.input) return nullptr;
  return image + (y * conv.x.input + x) * conv.channels;
}

Tiles::Tiles(const ConvGeometry& conv)
    : conv_(conv),
      down_(CeilDiv(conv.y.output, kTile)),
      across_(CeilDiv(conv.x.output, kTile)),
      zeros_(std::max(conv.channels, conv.filters)) {}

void Tiles::ReadInputs(const float* image, int64_t tile, float* to,
                       int64_t stride) const {
  const Corner corner = CornerOf(tile);
  const float* pixels[kPoints];
  for (int i = 0; i < kSpan; ++i) {
    const int64_t y = corner.y + i - conv_.y.pad;
    const int64_t line = (corner.image * conv_.y.input + y) * conv_.x.input;
    for (int j = 0; j < kSpan; ++j) {
      const int64_t x = corner.x + j - conv_.x.pad;
      const bool inside =
          y >= 0 && y < conv_.y.input && x >= 0 && x < conv_.x.input;
      pixels[i * kSpan + j] =
          inside ? image + (line + x) * conv_.channels : zeros_.data();
    }
  }
  TransformSquare<kSpan, kSpan, TransformInput>(pixels, conv_.channels, to,
                                                stride);
}

const float* Tiles::ResultPixel(const float* result, const Corner& corner,
                                int index) const {
  const int64_t y = corner.y + index / kTile;
  const int64_t x = corner.x + index % kTile;
  if (y >= conv_.y.output || x >= conv_.x.output) return zeros_.data();
  return result + ((corner.image * conv_.y.output + y) * conv_.x.output + x) *
                      conv_.filters;
}

int64_t PointStride(int64_t count) {
  return RoundUp(count, 2 * kFloatsPerCacheLine) + kFloatsPerCacheLine;
}

}  // namespace regatta::cpu::avx2
