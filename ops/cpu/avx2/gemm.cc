#include "ops/cpu/avx2/gemm.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/epilogue.h"
#include "ops/cpu/avx2/vector.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"
#include "ops/cpu/view.h"

namespace regatta::cpu::avx2 {
namespace {

// A tile of 6 rows and one panel fills 12 of the 16 registers. Its rows of one
// slab stay in the L1 cache while a block of weights streams from L2, and the
// next block is fetched meanwhile.
constexpr int kTileRows = 6;
int64_t Env(const char* n, int64_t d) {
  return getenv(n) ? atol(getenv(n)) : d;
}
const int64_t kSlabDepth = Env("KC", 512);
const int64_t kBlockElements = Env("NB", 32) * 1024;
const int64_t kBlockRows = Env("MC", 240);
constexpr int64_t kUnroll = 4;

constexpr int64_t kMultiplyAddsPerThread = 1 << 17;
constexpr int64_t kPackedElementsPerThread = 1 << 16;

struct Tile {
  const float* rows[kTileRows];
  absl::Span<const Segment> segments;
  const float* panel;
  const float* bias;    // May be null.
  const float* addend;  // May be null. Laid out as `result` is.
  float* result;
  int64_t result_stride;
  int64_t columns;
  uintptr_t prefetch;  // Not a pointer: it may run past the weights.
  int64_t prefetch_step;
};

template <int kRows, int kVectors>
REGATTA_AVX2_INLINE void AddOuterProduct(const float* const* rows, int64_t k,
                                         const float* panel,
                                         Vector (&sums)[kRows][kVectors]) {
  Vector weights[kVectors];
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) weights[v] = Load(panel + v * kLanes);
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const Vector left = Splat(rows[r][k]);
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = MulAdd(left, weights[v], sums[r][v]);
    }
  }
}

template <int kRows, int kVectors>
REGATTA_AVX2_INLINE void StoreTile(const Tile& tile, int64_t columns,
                                   const Vector (&sums)[kRows][kVectors]) {
  const float* const addend = tile.addend;
  float* const result = tile.result;
  const int64_t stride = tile.result_stride;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      const int64_t position = r * stride + v * kLanes;
      const int64_t count = v + 1 < kVectors ? kLanes : columns - v * kLanes;
      Vector sum = sums[r][v];
      if (addend != nullptr) sum += Load(addend + position, count);
      Store(result + position, sum, count);
    }
  }
}

template <int kRows, int kVectors>
REGATTA_AVX2 void MultiplyTile(const Tile& tile) {
  Vector sums[kRows][kVectors];
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    const Vector bias = tile.bias == nullptr ? Splat(0)
                                             : Load(tile.bias + v * kLanes,
                                                    tile.columns - v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  const float* rows[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    rows[r] = tile.rows[r];
    const int64_t position = r * tile.result_stride;
    __builtin_prefetch(tile.result + position);
    if (tile.addend != nullptr) __builtin_prefetch(tile.addend + position);
  }

  const float* panel = tile.panel;
  uintptr_t prefetch = tile.prefetch;
  for (const Segment& segment : tile.segments) {
    const int64_t end = segment.offset + segment.length;
    int64_t k = segment.offset;
    for (; k + kUnroll <= end; k += kUnroll) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      prefetch += tile.prefetch_step;
#pragma GCC unroll 4
      for (int u = 0; u < kUnroll; ++u, panel += kPanelWidth) {
        AddOuterProduct(rows, k + u, panel, sums);
      }
    }
    for (; k < end; ++k, panel += kPanelWidth) {
      AddOuterProduct(rows, k, panel, sums);
    }
  }
  if (tile.columns == kVectors * kLanes) {
    StoreTile(tile, kVectors * kLanes, sums);
  } else {
    StoreTile(tile, tile.columns, sums);
  }
}

constexpr void (*kTileKernels[kTileRows][2])(const Tile&) = {
    {MultiplyTile<1, 1>, MultiplyTile<1, 2>},
    {MultiplyTile<2, 1>, MultiplyTile<2, 2>},
    {MultiplyTile<3, 1>, MultiplyTile<3, 2>},
    {MultiplyTile<4, 1>, MultiplyTile<4, 2>},
    {MultiplyTile<5, 1>, MultiplyTile<5, 2>},
    {MultiplyTile<6, 1>, MultiplyTile<6, 2>}};

// Steps through the starts of the left side's rows, without dividing.
class RowCursor {
 public:
  RowCursor(const RowGrid& grid, int64_t row)
      : grid_(grid),
        image_(row / grid.pixels / grid.lines),
        line_(row / grid.pixels % grid.lines),
        pixel_(row % grid.pixels) {}

  int64_t Next() {
    const int64_t start = image_ * grid_.image_stride +
                          line_ * grid_.line_stride +
                          pixel_ * grid_.pixel_stride;
    if (++pixel_ == grid_.pixels) {
      pixel_ = 0;
      if (++line_ == grid_.lines) {
        line_ = 0;
        ++image_;
      }
    }
    return start;
  }

 private:
  RowGrid grid_;
  int64_t image_;
  int64_t line_;
  int64_t pixel_;
};

// Into how many parts `threads` cut the rows; the columns take the rest. Each
// part pays for its tiles, and for first reading its rows and its weights.
int64_t ChooseRowParts(int64_t height, int64_t panels, int64_t threads) {
  int64_t best = 1;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t parts = 1; parts <= threads; ++parts) {
    const int64_t rows = CeilDiv(height, parts);
    const int64_t columns = CeilDiv(panels, threads / parts) * kPanelWidth;
    const int64_t cost = rows * columns + 8 * (rows + columns);
    if (cost < least_cost) {
      least_cost = cost;
      best = parts;
    }
  }
  return best;
}

}  // namespace

void PackPanel(const std::byte* floats, const View& view, int64_t taps,
               int64_t panel, float* to) {
  const int64_t column = panel * kPanelWidth;
  const int64_t count = std::min(kPanelWidth, view.columns() - column);
  const int64_t row_bytes = view.row_stride() * sizeof(float);
  const int64_t column_bytes = view.column_stride() * sizeof(float);
  const int64_t depth = view.rows();
  floats += view.offset * sizeof(float) + column * column_bytes;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t row = tap; row < depth; row += taps, to += kPanelWidth) {
      const std::byte* from = floats + row * row_bytes;
      if (count == kPanelWidth && column_bytes == sizeof(float)) {
        std::memcpy(to, from, kPanelWidth * sizeof(float));
        continue;
      }
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(to + i, from + i * column_bytes, sizeof(float));
      }
      std::fill(to + count, to + kPanelWidth, 0.0F);
    }
  }
}

Packing PanelPacking(const View& view, int64_t taps) {
  const auto pack = [view, taps](const Tensor& weight, std::byte* packed) {
    const int64_t panel_size = view.rows() * kPanelWidth;
    ParallelFor(
        CeilDiv(view.columns(), kPanelWidth),
        kPackedElementsPerThread / panel_size, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            PackPanel(weight.bytes(), view, taps, i,
                      reinterpret_cast<float*>(packed) + i * panel_size);
          }
        });
    return absl::OkStatus();
  };
  return {absl::StrCat("panels of ", view.ToString(), " in ", taps, " taps"),
          FloatBytes(PackedElements(view.rows(), view.columns())), pack};
}

Gemm::Gemm(const RowGrid& grid, const std::vector<Segment>& segments,
           int64_t width, const Activation& activation)
    : grid_(grid), width_(width), activation_(activation) {
  for (const Segment& segment : segments) depth_ += segment.length;
  const int64_t slab_depth =
      CeilDiv(EvenPart(depth_, kSlabDepth), kUnroll) * kUnroll;
  int64_t start = 0;
  for (Segment rest : segments) {
    while (rest.length > 0) {
      if (start % slab_depth == 0) slabs_.push_back({.start = start});
      Slab& slab = slabs_.back();
      const int64_t length = std::min(rest.length, slab_depth - slab.depth);
      slab.segments.push_back({rest.offset, length});
      slab.depth += length;
      start += length;
      rest = {rest.offset + length, rest.length - length};
    }
  }
  block_width_ = kBlockElements / slab_depth / kPanelWidth * kPanelWidth;
}

void Gemm::RunSlab(const Operands& operands, const Block& block,
                   const Slab& slab, const float* next_weights) const {
  const bool is_first = slab.start == 0;
  const bool is_last = slab.start + slab.depth == depth_;
  const EpilogueOperands& epilogue = operands.epilogue;
  const float* bias = is_first ? epilogue.bias : nullptr;
  const float* addend = is_first ? epilogue.residual : operands.result;
  const EpilogueOperands affine = {.scale = epilogue.scale,
                                   .shift = epilogue.shift};

  // The tiles share the fetching of the next weights, at most a line a step.
  const int64_t tiles = CeilDiv(block.rows, kTileRows);
  const int64_t step =
      std::min<int64_t>(CeilDiv(kUnroll * kPanelWidth * sizeof(float), tiles),
                        kPanelWidth * sizeof(float));
  const int64_t panel_size = depth_ * kPanelWidth;
  const float* weights =
      operands.packed + block.column * depth_ + slab.start * kPanelWidth;
  const int64_t least_rows = block.rows / tiles;
  const int64_t taller_tiles = block.rows % tiles;

  Tile tile{.segments = slab.segments,
            .result_stride = width_,
            .prefetch_step = next_weights == nullptr ? 0 : step};
  RowCursor cursor(grid_, block.row);
  int64_t row = block.row;
  for (int64_t t = 0; t < tiles; ++t) {
    const int64_t rows = least_rows + (t < taller_tiles ? 1 : 0);
    for (int r = 0; r < rows; ++r) tile.rows[r] = operands.left + cursor.Next();
    tile.prefetch =
        reinterpret_cast<uintptr_t>(next_weights ? next_weights : weights) +
        t * (slab.depth / kUnroll) * tile.prefetch_step;
    for (int64_t i = 0; i < block.columns; i += kPanelWidth) {
      const int64_t position = row * width_ + block.column + i;
      tile.panel = weights + i * depth_;
      tile.bias = bias == nullptr ? nullptr : bias + block.column + i;
      tile.addend = addend == nullptr ? nullptr : addend + position;
      tile.result = operands.result + position;
      tile.columns = std::min(kPanelWidth, block.columns - i);
      kTileKernels[rows - 1][tile.columns > kLanes ? 1 : 0](tile);
      tile.prefetch += panel_size * sizeof(float);
    }
    if (is_last) {
      ApplyEpilogueInPlace(activation_, affine,
                           {row, rows, block.column, block.columns},
                           operands.result, width_);
    }
    row += rows;
  }
}

void Gemm::Run(const Operands& operands, const Block& block) const {
  if (block.rows <= 0 || block.columns <= 0) return;
  const int64_t height = EvenPart(block.rows, kBlockRows);
  const int64_t width = EvenPart(CeilDiv(block.columns, kPanelWidth),
                                 block_width_ / kPanelWidth) *
                        kPanelWidth;
  const int64_t row_end = block.row + block.rows;
  const int64_t column_end = block.column + block.columns;
  for (int64_t row = block.row; row < row_end; row += height) {
    for (int64_t column = block.column; column < column_end; column += width) {
      const Block part = {row, std::min(height, row_end - row), column,
                          std::min(width, column_end - column)};
      for (const Slab& slab : slabs_) {
        const float* next = nullptr;
        if (&slab != &slabs_.back()) {
          next = operands.packed + column * depth_ +
                 (slab.start + slab.depth) * kPanelWidth;
        } else if (column + width < column_end) {
          next = operands.packed + (column + width) * depth_;
        } else if (row + height < row_end) {
          next = operands.packed + block.column * depth_;
        } else if (operands.more_weights_follow) {
          next = operands.packed + PackedElements(depth_, width_);
        }
        RunSlab(operands, part, slab, next);
      }
    }
  }
}

void Gemm::RunInParallel(const Operands& operands, int64_t height) const {
  const int64_t panels = CeilDiv(width_, kPanelWidth);
  // A short product takes as long to read its weights as a tile to use them.
  const int64_t work = std::max<int64_t>(height, kTileRows) * width_ * depth_;
  const int64_t threads =
      std::clamp<int64_t>(work / kMultiplyAddsPerThread, 1, ThreadCount());
  const int64_t row_parts = ChooseRowParts(height, panels, threads);
  const int64_t column_parts = threads / row_parts;
  const auto row_at = [&](int64_t part) { return height * part / row_parts; };
  const auto column_at = [&](int64_t part) {
    return std::min(panels * part / column_parts * kPanelWidth, width_);
  };
  ParallelFor(row_parts * column_parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t i = part / column_parts;
      const int64_t j = part % column_parts;
      Run(operands, {row_at(i), row_at(i + 1) - row_at(i), column_at(j),
                     column_at(j + 1) - column_at(j)});
    }
  });
}

}  // namespace regatta::cpu::avx2
