#include "ops/cpu/avx2/panels.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/vector.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"
#include "ops/rewrite/view.h"

namespace regatta::cpu::avx2 {
namespace {

constexpr int64_t kElementsPerThread = 1 << 16;
constexpr int64_t kQuad = 4;

REGATTA_AVX2_INLINE __m128 LoadQuad(const std::byte* from) {
  __m128 quad;
  std::memcpy(&quad, from, sizeof(quad));
  return quad;
}

// Packs the first `rows`, a multiple of 4, of a panel with contiguous columns.
REGATTA_AVX2 void TransposeColumns(const std::byte* from, int64_t column_bytes,
                                   int64_t rows, float* to) {
  for (int64_t row = 0; row < rows; row += kQuad) {
    for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
      // Each half of a vector holds one 4x4 square.
      Vector in[kQuad];
#pragma GCC unroll 4
      for (int64_t i = 0; i < kQuad; ++i) {
        const std::byte* low =
            from + (column + i) * column_bytes + FloatBytes(row);
        in[i] = _mm256_set_m128(LoadQuad(low + kQuad * column_bytes),
                                LoadQuad(low));
      }
      float* out = to + row * kPanelWidth + column;
      const Vector early01 = _mm256_unpacklo_ps(in[0], in[1]);
      const Vector early23 = _mm256_unpacklo_ps(in[2], in[3]);
      const Vector late01 = _mm256_unpackhi_ps(in[0], in[1]);
      const Vector late23 = _mm256_unpackhi_ps(in[2], in[3]);
      Store(out, _mm256_shuffle_ps(early01, early23, 0b01000100));
      Store(out + kPanelWidth, _mm256_shuffle_ps(early01, early23, 0b11101110));
      Store(out + 2 * kPanelWidth,
            _mm256_shuffle_ps(late01, late23, 0b01000100));
      Store(out + 3 * kPanelWidth,
            _mm256_shuffle_ps(late01, late23, 0b11101110));
    }
  }
}

// Fills whole panels from a row-major matrix, which it reads along a few rows
// at a time, as the processor's prefetcher likes.
REGATTA_AVX2 void CopyRows(const float* from, int64_t stride, int64_t rows,
                           int64_t panels, float* to) {
  constexpr int64_t kRun = 8;
  for (int64_t first = 0; first < rows; first += kRun) {
    const int64_t end = std::min(first + kRun, rows);
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t row = first; row < end; ++row) {
        const float* in = from + row * stride + panel * kPanelWidth;
        float* out = to + (panel * rows + row) * kPanelWidth;
        if (row + kRun < rows) __builtin_prefetch(in + kRun * stride, 0, 2);
        Store(out, Load(in));
        Store(out + kLanes, Load(in + kLanes));
      }
    }
  }
}

void PackRow(const std::byte* from, int64_t column_bytes, int64_t columns,
             float* to) {
  if (columns == kPanelWidth && column_bytes == sizeof(float)) {
    std::memcpy(to, from, FloatBytes(kPanelWidth));
    return;
  }
  for (int64_t i = 0; i < columns; ++i) {
    std::memcpy(to + i, from + i * column_bytes, sizeof(float));
  }
  std::fill(to + columns, to + kPanelWidth, 0.0F);
}

}  // namespace

void PackPanel(const std::byte* floats, const fused::View& view, int64_t panel,
               float* to) {
  const int64_t column = panel * kPanelWidth;
  const int64_t columns = std::min(kPanelWidth, view.columns() - column);
  const int64_t row_bytes = FloatBytes(view.row_stride());
  const int64_t column_bytes = FloatBytes(view.column_stride());
  int64_t rows = view.rows();
  floats += FloatBytes(view.offset) + column * column_bytes;
  if (columns == kPanelWidth && view.row_stride() == 1) {
    const int64_t done = rows / kQuad * kQuad;
    TransposeColumns(floats, column_bytes, done, to);
    floats += FloatBytes(done);
    to += done * kPanelWidth;
    rows -= done;
  }
  for (int64_t row = 0; row < rows; ++row, to += kPanelWidth) {
    PackRow(floats + row * row_bytes, column_bytes, columns, to);
  }
}

void PackPanels(const float* floats, const fused::View& view, float* to) {
  const int64_t panel_size = view.rows() * kPanelWidth;
  int64_t panel = 0;
  if (view.column_stride() == 1) {
    panel = view.columns() / kPanelWidth;
    CopyRows(floats + view.offset, view.row_stride(), view.rows(), panel, to);
  }
  for (; panel * kPanelWidth < view.columns(); ++panel) {
    PackPanel(reinterpret_cast<const std::byte*>(floats), view, panel,
              to + panel * panel_size);
  }
}

Packing PanelPacking(const fused::View& view) {
  const auto pack = [view](const Tensor& weight, std::byte* packed) {
    const int64_t panel_size = view.rows() * kPanelWidth;
    auto* panels = reinterpret_cast<float*>(packed);
    ParallelFor(CeilDiv(view.columns(), kPanelWidth),
                kElementsPerThread / panel_size,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    PackPanel(weight.bytes(), view, i, panels + i * panel_size);
                  }
                });
    return absl::OkStatus();
  };
  return {absl::StrCat("panels of ", view.ToString()),
          FloatBytes(PackedElements(view.rows(), view.columns())), pack};
}

}  // namespace regatta::cpu::avx2
