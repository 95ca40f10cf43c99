#ifndef REGATTA_OPS_CPU_AVX2_PANELS_H_
#define REGATTA_OPS_CPU_AVX2_PANELS_H_

#include <cstddef>
#include <cstdint>

#include "ops/cpu/kernel.h"
#include "ops/cpu/sizes.h"
#include "ops/rewrite/view.h"

namespace regatta::cpu::avx2 {

// The right side of a product is cut into panels of this many columns, each
// row-major, and the last padded with zeros. That suits any left side.
inline constexpr int64_t kPanelWidth = 16;

inline int64_t PackedElements(int64_t depth, int64_t width) {
  return CeilDiv(width, kPanelWidth) * kPanelWidth * depth;
}

// Packs the matrix that `view` shows of a weight.
Packing PanelPacking(const fused::View& view);

// One panel of that. `floats` may be unaligned.
void PackPanel(const std::byte* floats, const fused::View& view, int64_t panel,
               float* to);

// All of them, on the calling thread.
void PackPanels(const float* floats, const fused::View& view, float* to);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_PANELS_H_
