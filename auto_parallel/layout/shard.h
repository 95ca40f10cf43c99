#ifndef REGATTA_AUTO_PARALLEL_LAYOUT_SHARD_H_
#define REGATTA_AUTO_PARALLEL_LAYOUT_SHARD_H_

#include <cstdint>

#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "framework/base/selection.h"
#include "framework/base/shape.h"

namespace regatta {

// A device's coordinate on each axis of its mesh.
using Coordinates = absl::Span<const int64_t>;

// The one definition of a shard's bounds. Each axis in turn cuts the indices
// into parts that differ by at most 1, larger first: 12 over 5 is 3,3,2,2,2.
Interval ShardBounds(const Piece& piece, Coordinates device);

int64_t ShardSize(const DimLayout& dim, Coordinates device);
Shape ShardShape(const Layout& layout, Coordinates device);

// The shard of the first device, which no other exceeds in any dimension.
Shape LargestShardShape(const Layout& layout);

// The global indices that `device` holds. Its shard stores them in order.
Runs ShardRuns(const DimLayout& dim, Coordinates device);
Selection ShardSelection(const Layout& layout, Coordinates device);

// The global index of the shard's first element along each dimension.
Ints ShardOffsets(const Layout& layout, Coordinates device);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_LAYOUT_SHARD_H_
