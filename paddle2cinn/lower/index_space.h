#ifndef REGATTA_PADDLE2CINN_LOWER_INDEX_SPACE_H_
#define REGATTA_PADDLE2CINN_LOWER_INDEX_SPACE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "framework/base/shape.h"

namespace regatta::cinn {

// Takes each point p of a box to the element `offset + dot(strides, p)`.
struct Strided {
  Ints strides;  // None is negative.
  int64_t offset = 0;
  bool operator==(const Strided&) const = default;
};

// The points of one loop, and maps from them to the row-major positions of
// tensors' elements. It starts as a line, and splits a dimension whenever that
// keeps a map strided. A reshape moves no element, so it needs no new map.
class IndexSpace {
 public:
  // Equal maps have equal ids.
  using MapId = int;
  static constexpr MapId kIdentity = 0;

  explicit IndexSpace(int64_t points);

  // Follows `map` into a tensor of `shape`, and from there through `view`.
  // Empty if that is not strided, which cannot happen to kIdentity while all
  // views have had the same shape.
  std::optional<MapId> Compose(MapId map, const Shape& shape,
                               const Strided& view);

  // Whether `map` meets each of `count` elements exactly once.
  bool Covers(MapId map, int64_t count) const;

  // Both change as dimensions split.
  const Ints& extents() const { return extents_; }
  const Strided& Get(MapId map) const { return maps_[map]; }

 private:
  void Split(int dim, int64_t inner_extent);

  Ints extents_;
  std::vector<Strided> maps_;
};

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_LOWER_INDEX_SPACE_H_
