#include "auto_parallel/layout/shard.h"

#include <algorithm>
#include <utility>

namespace regatta {

Interval ShardBounds(const Piece& piece, Coordinates device) {
  Interval bounds{0, piece.size};
  for (const AxisPart& part : piece.axes) {
    const int64_t index = part.CoordinateOf(device);
    const int64_t smaller = bounds.size() / part.size;
    const int64_t larger_parts = bounds.size() % part.size;
    bounds.begin += index * smaller + std::min(index, larger_parts);
    bounds.end = bounds.begin + smaller + (index < larger_parts ? 1 : 0);
  }
  return bounds;
}

int64_t ShardSize(const DimLayout& dim, Coordinates device) {
  int64_t size = 1;
  for (const Piece& piece : dim) size *= ShardBounds(piece, device).size();
  return size;
}

Shape ShardShape(const Layout& layout, Coordinates device) {
  Shape shape;
  for (const DimLayout& dim : layout.dims()) {
    shape.push_back(ShardSize(dim, device));
  }
  return shape;
}

Shape LargestShardShape(const Layout& layout) {
  constexpr int64_t kFirstDevice[kMaxMeshAxes] = {};
  return ShardShape(layout, kFirstDevice);
}

Runs ShardRuns(const DimLayout& dim, Coordinates device) {
  if (ShardSize(dim, device) == 0) return {};
  Runs runs = {{0, 1}};
  for (const Piece& piece : dim) {
    const Interval bounds = ShardBounds(piece, device);
    Runs finer;
    for (const Interval& run : runs) {
      if (bounds.size() == piece.size) {
        finer.push_back({run.begin * piece.size, run.end * piece.size});
        continue;
      }
      for (int64_t i = run.begin; i < run.end; ++i) {
        finer.push_back(
            {i * piece.size + bounds.begin, i * piece.size + bounds.end});
      }
    }
    runs = std::move(finer);
  }
  return runs;
}

Selection ShardSelection(const Layout& layout, Coordinates device) {
  Selection selection;
  for (const DimLayout& dim : layout.dims()) {
    selection.push_back(ShardRuns(dim, device));
  }
  return selection;
}

Ints ShardOffsets(const Layout& layout, Coordinates device) {
  Ints offsets;
  for (const DimLayout& dim : layout.dims()) {
    int64_t offset = 0;
    for (const Piece& piece : dim) {
      offset = offset * piece.size + ShardBounds(piece, device).begin;
    }
    offsets.push_back(offset);
  }
  return offsets;
}

}  // namespace regatta
