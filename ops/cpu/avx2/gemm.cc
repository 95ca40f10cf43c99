#include "ops/cpu/avx2/gemm.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <vector>

#include "absl/types/span.h"
#include "ops/cpu/avx2/epilogue.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/avx2/tile.h"
#include "ops/cpu/avx2/vector.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::cpu::avx2 {
namespace {

// A tile of 6 rows and one panel fills 12 of the 16 registers. Its rows of one
// slab stay in the L1 cache while a block of weights streams from L2, and the
// next block is fetched meanwhile.
constexpr int kTileRows = 6;
constexpr int64_t kSlabDepth = 768;
constexpr int64_t kBlockElements = 48 * kSlabDepth;
constexpr int64_t kBlockRows = 240;
constexpr int64_t kUnroll = 4;

constexpr int64_t kMultiplyAddsPerThread = 1 << 17;

// Cores that share a host with other work differ in speed, so a large product
// is cut into several parts for each thread, which takes them as it gets free.
constexpr int64_t kMultiplyAddsPerPart = 1 << 25;
constexpr int64_t kMostPartsPerThread = 16;

// A few rows of one slab, times a block of weights.
struct Strip {
  TileTarget target;
  const float* rows[kTileRows];
  absl::Span<const Segment> segments;
  const float* weights;
  int64_t panel_size;
  int64_t row;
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
REGATTA_AVX2_INLINE void MultiplyTile(const Strip& strip, int64_t column,
                                      int64_t columns) {
  const TileTarget& target = strip.target;
  Vector sums[kRows][kVectors];
  StartTile(target, column, columns, sums);
  const float* rows[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    rows[r] = strip.rows[r];
    const int64_t position = (strip.row + r) * target.stride + column;
    __builtin_prefetch(target.result + position);
    if (target.operands.residual != nullptr) {
      __builtin_prefetch(target.operands.residual + position);
    }
  }

  const int64_t offset = column / kPanelWidth * strip.panel_size;
  const float* panel = strip.weights + offset;
  uintptr_t prefetch = strip.prefetch + FloatBytes(offset);
  for (const Segment& segment : strip.segments) {
    const int64_t end = segment.offset + segment.length;
    int64_t k = segment.offset;
    for (; k + kUnroll <= end; k += kUnroll) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      prefetch += strip.prefetch_step;
#pragma GCC unroll 4
      for (int u = 0; u < kUnroll; ++u, panel += kPanelWidth) {
        AddOuterProduct(rows, k + u, panel, sums);
      }
    }
    for (; k < end; ++k, panel += kPanelWidth) {
      AddOuterProduct(rows, k, panel, sums);
    }
  }
  FinishTile(target, strip.row, column, columns, sums);
}

template <int kRows>
REGATTA_AVX2 void MultiplyStrip(const Strip& strip, int64_t column,
                                int64_t end) {
  for (; column + kPanelWidth <= end; column += kPanelWidth) {
    MultiplyTile<kRows, 2>(strip, column, kPanelWidth);
  }
  if (end - column > kLanes) {
    MultiplyTile<kRows, 2>(strip, column, end - column);
  } else if (column < end) {
    MultiplyTile<kRows, 1>(strip, column, end - column);
  }
}

constexpr void (*kStripKernels[kTileRows])(const Strip&, int64_t, int64_t) = {
    MultiplyStrip<1>, MultiplyStrip<2>, MultiplyStrip<3>,
    MultiplyStrip<4>, MultiplyStrip<5>, MultiplyStrip<6>};

// Into how many parts the rows are cut, of `total`; the columns take the rest.
// Each part pays for its tiles, and for first reading its rows and its weights.
int64_t ChooseRowParts(int64_t height, int64_t panels, int64_t total) {
  int64_t best = 1;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t parts = 1; parts <= total; ++parts) {
    const int64_t rows = CeilDiv(height, parts);
    const int64_t columns = CeilDiv(panels, total / parts) * kPanelWidth;
    const int64_t cost = rows * columns + 8 * (rows + columns);
    if (cost < least_cost) {
      least_cost = cost;
      best = parts;
    }
  }
  return best;
}

}  // namespace

Gemm::Gemm(const RowGrid& grid, const std::vector<Segment>& segments,
           int64_t width, const fused::Activation& activation)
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
  const fused::EpilogueOperands& epilogue = operands.epilogue;
  const int64_t stride =
      operands.result_stride == 0 ? width_ : operands.result_stride;
  Strip strip{
      .target = {operands.result, stride, {.residual = operands.result}},
      .segments = slab.segments,
      .weights = operands.packed + slab.start * kPanelWidth,
      .panel_size = depth_ * kPanelWidth,
      .row = block.row};
  if (slab.start == 0)
    strip.target.operands = {epilogue.bias, epilogue.residual};
  const bool is_last = slab.start + slab.depth == depth_;
  if (is_last && FitsRegisters(activation_)) {
    strip.target.activation = activation_;
    strip.target.operands.scale = epilogue.scale;
    strip.target.operands.shift = epilogue.shift;
  }

  // The strips share the fetching of the next weights, at most a line a step.
  const int64_t strips = CeilDiv(block.rows, kTileRows);
  strip.prefetch = reinterpret_cast<uintptr_t>(strip.weights);
  if (next_weights != nullptr) {
    strip.prefetch = reinterpret_cast<uintptr_t>(next_weights) -
                     FloatBytes(block.column * depth_);
    strip.prefetch_step =
        CeilDiv(FloatBytes(kUnroll * kPanelWidth), std::max(strips, kUnroll));
  }

  const int64_t least_rows = block.rows / strips;
  const int64_t taller_strips = block.rows % strips;
  RowCursor cursor(grid_, block.row);
  for (int64_t i = 0; i < strips; ++i) {
    const int64_t rows = least_rows + (i < taller_strips ? 1 : 0);
    for (int r = 0; r < rows; ++r)
      strip.rows[r] = operands.left + cursor.Next();
    kStripKernels[rows - 1](strip, block.column, block.column + block.columns);
    if (is_last && !FitsRegisters(activation_)) {
      ApplyEpilogueInPlace(activation_,
                           {.scale = epilogue.scale, .shift = epilogue.shift},
                           {strip.row, rows, block.column, block.columns},
                           operands.result, stride);
    }
    strip.row += rows;
    strip.prefetch += slab.depth / kUnroll * strip.prefetch_step;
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
  const int64_t parts =
      threads == 1
          ? 1
          : threads * std::clamp<int64_t>(work / threads / kMultiplyAddsPerPart,
                                          1, kMostPartsPerThread);
  const int64_t row_parts = ChooseRowParts(height, panels, parts);
  const int64_t column_parts = parts / row_parts;
  const auto row_at = [&](int64_t part) { return height * part / row_parts; };
  const auto column_at = [&](int64_t part) {
    return std::min(panels * part / column_parts * kPanelWidth, width_);
  };
  std::atomic<int64_t> next_part = threads;
  ParallelFor(threads, 1, [&](int64_t first, int64_t end) {
    // A thread's first part is always the same, and so may still be in its
    // cache.
    for (int64_t part = first++; part < row_parts * column_parts;
         part = first < end ? first++ : next_part++) {
      const int64_t i = part / column_parts;
      const int64_t j = part % column_parts;
      Run(operands, {row_at(i), row_at(i + 1) - row_at(i), column_at(j),
                     column_at(j + 1) - column_at(j)});
    }
  });
}

}  // namespace regatta::cpu::avx2
