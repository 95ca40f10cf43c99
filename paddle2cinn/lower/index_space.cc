#include "paddle2cinn/lower/index_space.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "framework/base/shape.h"

namespace regatta::cinn {
namespace {

// Neighbouring dimensions of a tensor that a view walks as one.
struct Run {
  int64_t size;
  int64_t dense_stride;
  int64_t view_stride;
  int64_t last_index = 0;  // The furthest that a map goes along it.
};

// From the innermost out.
std::vector<Run> FindRuns(const Shape& shape, const Ints& strides) {
  std::vector<Run> runs;
  int64_t dense_stride = 1;
  for (int dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    if (!runs.empty() &&
        strides[dim] == runs.back().view_stride * runs.back().size) {
      runs.back().size *= shape[dim];
    } else {
      runs.push_back({shape[dim], dense_stride, strides[dim]});
    }
    dense_stride *= shape[dim];
  }
  return runs;
}

}  // namespace

IndexSpace::IndexSpace(int64_t points) {
  if (points > 1) extents_ = {points};
  maps_.push_back({Ints(extents_.size(), 1)});
}

std::optional<IndexSpace::MapId> IndexSpace::Compose(MapId map,
                                                     const Shape& shape,
                                                     const Strided& view) {
  std::vector<Run> runs = FindRuns(shape, view.strides);
  Strided result{.offset = view.offset};
  for (Run& run : runs) {
    run.last_index = maps_[map].offset / run.dense_stride % run.size;
    result.offset += run.last_index * run.view_stride;
  }
  // Each dimension has to stay within one run, and never carry into the next.
  for (int dim = 0; dim < std::ssize(extents_);) {
    const int64_t stride = maps_[map].strides[dim];
    if (stride == 0) {
      result.strides.push_back(0);
      ++dim;
      continue;
    }
    Run& run = *std::ranges::find_if(runs, [stride](const Run& candidate) {
      return stride < candidate.dense_stride * candidate.size;
    });
    if (stride % run.dense_stride != 0) return std::nullopt;
    const int64_t step = stride / run.dense_stride;
    const int64_t span = (extents_[dim] - 1) * step;
    if (span >= run.size) {
      const int64_t inner = run.size / step;
      if (run.size % step != 0 || extents_[dim] % inner != 0) {
        return std::nullopt;
      }
      Split(dim, inner);
      continue;
    }
    run.last_index += span;
    if (run.last_index >= run.size) return std::nullopt;
    result.strides.push_back(step * run.view_stride);
    ++dim;
  }
  const MapId id = std::ranges::find(maps_, result) - maps_.begin();
  if (id == std::ssize(maps_)) maps_.push_back(std::move(result));
  return id;
}

bool IndexSpace::Covers(MapId map, int64_t count) const {
  if (NumElements(extents_) != count) return false;
  const Ints& strides = maps_[map].strides;
  for (int64_t covered = 1; covered < count;) {
    const auto next = std::ranges::find(strides, covered);
    if (next == strides.end()) return false;
    covered *= extents_[next - strides.begin()];
  }
  return true;
}

void IndexSpace::Split(int dim, int64_t inner_extent) {
  const int64_t outer_extent = extents_[dim] / inner_extent;
  extents_[dim] = inner_extent;
  extents_.insert(extents_.begin() + dim, outer_extent);
  for (Strided& map : maps_) {
    map.strides.insert(map.strides.begin() + dim,
                       map.strides[dim] * inner_extent);
  }
}

}  // namespace regatta::cinn
