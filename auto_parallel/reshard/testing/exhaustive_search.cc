#include "auto_parallel/reshard/testing/exhaustive_search.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "auto_parallel/layout/shard.h"

namespace regatta {
namespace {

constexpr int64_t kUnreached = std::numeric_limits<int64_t>::max() / 2;

using Box = std::vector<std::pair<int64_t, int64_t>>;
using Groups = std::vector<std::vector<int>>;  // For each device, its own.

int64_t Shared(const Box& a, const Box& b) {
  int64_t volume = 1;
  for (size_t i = 0; i < a.size(); ++i) {
    volume *= std::max<int64_t>(0, std::min(a[i].second, b[i].second) -
                                       std::max(a[i].first, b[i].first));
  }
  return volume;
}

int64_t Volume(const Box& box) { return Shared(box, box); }

Axes Digits(const ProcessMesh& mesh) {
  Axes digits;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (mesh.shape()[axis] == 4) {
      digits.insert(digits.end(), {{axis, 2, 2}, {axis, 1, 2}});
    } else {
      digits.push_back(AxisPart::Whole(mesh, axis));
    }
  }
  return digits;
}

// Adds `layout`, and all that use more of `parts`, unless they are there.
void Grow(const Layout& layout, const Axes& parts, const ProcessMesh& mesh,
          const std::vector<Reduction>& reductions, std::vector<Layout>& all) {
  if (!layout.Verify(mesh).ok() || std::ranges::count(all, layout) > 0) return;
  all.push_back(layout);
  for (const AxisPart& part : parts) {
    for (int dim = 0; dim < layout.rank(); ++dim) {
      std::vector<DimLayout> dims = layout.dims();
      dims[dim][0].axes.push_back(part);
      Grow(Layout(dims, layout.partial(), layout.reduction()), parts, mesh,
           reductions, all);
    }
    Axes partial = layout.partial();
    partial.push_back(part);
    for (Reduction reduction : reductions) {
      Grow(Layout(layout.dims(), partial, reduction), parts, mesh, reductions,
           all);
    }
  }
}

// A layout as boxes. Dimensions are stretched by a multiple of the device
// count, which keeps their remainders, so that no collective is possible only
// because shards are empty.
struct Picture {
  Picture(const Layout& layout, const ProcessMesh& mesh, const Axes& digits)
      : reduction(layout.reduction()), parts(DeviceCount(layout.partial())) {
    for (int64_t position = 0; position < mesh.size(); ++position) {
      Box& box = boxes.emplace_back();
      for (const DimLayout& dim : layout.dims()) {
        const Interval bounds =
            ShardBounds({dim[0].size + 4 * mesh.size(), dim[0].axes},
                        mesh.CoordinatesAt(position));
        box.emplace_back(bounds.begin, bounds.end);
      }
    }
    sorted = boxes;
    std::ranges::sort(sorted);
    for (size_t i = 0; i < digits.size(); ++i) {
      if (Overlap(digits[i], layout.partial())) partial |= 1U << i;
    }
  }

  std::vector<Box> boxes;
  std::vector<Box> sorted;
  Reduction reduction;
  int64_t parts;
  unsigned partial = 0;  // A set of digits.
};

Groups GroupsAlong(unsigned set, const Axes& digits, const ProcessMesh& mesh) {
  Groups groups(mesh.size());
  for (int a = 0; a < mesh.size(); ++a) {
    for (int b = 0; b < mesh.size(); ++b) {
      bool together = true;
      for (size_t i = 0; i < digits.size(); ++i) {
        together &= (set >> i & 1U) != 0 ||
                    digits[i].CoordinateOf(mesh.CoordinatesAt(a)) ==
                        digits[i].CoordinateOf(mesh.CoordinatesAt(b));
      }
      if (together) groups[a].push_back(b);
    }
  }
  return groups;
}

enum class Cover : uint8_t {
  kLoose,  // Some of the group's boxes make up the box.
  kAll,    // They all differ, and each gives to it.
  kTiles,  // They also lie inside it.
};

// Whether the `parts` of each device's group cover its box of `wholes`.
bool Covers(const Picture& parts, const Picture& wholes, const Groups& groups,
            Cover cover) {
  for (size_t device = 0; device < groups.size(); ++device) {
    const Box& whole = wholes.boxes[device];
    std::set<Box> seen;
    int64_t covered = 0;
    for (int peer : groups[device]) {
      const Box& part = parts.boxes[peer];
      const int64_t shared = Shared(part, whole);
      if (cover != Cover::kLoose && shared == 0) return false;
      if (cover == Cover::kTiles && shared != Volume(part)) return false;
      if (seen.insert(part).second) {
        covered += shared;
      } else if (cover != Cover::kLoose) {
        return false;
      }
    }
    if (covered != Volume(whole)) return false;
  }
  return true;
}

}  // namespace

ExhaustiveSearch::ExhaustiveSearch(const Shape& shape, const ProcessMesh& mesh,
                                   const std::vector<Reduction>& reductions) {
  const Axes digits = Digits(mesh);
  Axes parts = digits;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (mesh.shape()[axis] == 4) parts.push_back(AxisPart::Whole(mesh, axis));
  }
  Grow(Layout::Replicated(shape), parts, mesh, reductions, layouts_);
  std::vector<Groups> groups;
  for (unsigned set = 0; set < 1U << digits.size(); ++set) {
    groups.push_back(GroupsAlong(set, digits, mesh));
  }
  std::vector<Picture> pictures;
  for (const Layout& layout : layouts_) {
    pictures.emplace_back(layout, mesh, digits);
    shard_.push_back(NumElements(LargestShardShape(layout)));
  }

  edges_.resize(layouts_.size());
  endings_.resize(layouts_.size());
  const auto connect = [&](int i, int j) {
    const Picture& a = pictures[i];
    const Picture& b = pictures[j];
    std::vector<Edge>& edges = edges_[i];
    if (a.partial != 0 && b.partial != 0 && a.reduction != b.reduction) return;
    if (a.parts == b.parts && a.sorted == b.sorted) {
      edges.push_back({j, shard_[i]});  // Permute.
    }
    const Groups& changed = groups[a.partial ^ b.partial];
    const int64_t count = std::ssize(changed[0]);
    if (a.partial == b.partial) {
      if (Covers(a, b, changed, Cover::kLoose)) edges.push_back({j, 0, false});
      for (unsigned set = 1; set < groups.size(); ++set) {
        const int64_t size = std::ssize(groups[set][0]);
        const int64_t larger = std::max(shard_[i], shard_[j]);
        if (Covers(a, b, groups[set], Cover::kTiles)) {
          edges.push_back({j, (size - 1) * shard_[i]});  // All-gather.
        } else if (Covers(a, b, groups[set], Cover::kAll) &&
                   Covers(b, a, groups[set], Cover::kAll)) {
          edges.push_back({j, larger - larger / size});  // All-to-all.
        }
      }
    } else if ((a.partial & ~b.partial) == 0) {
      if (Covers(a, b, changed, Cover::kLoose)) endings_[i].push_back(j);
    } else if ((b.partial & ~a.partial) == 0 && a.boxes == b.boxes) {
      edges.push_back({j, 2 * (shard_[i] - shard_[i] / count), true, true});
    } else if ((b.partial & ~a.partial) == 0 &&
               Covers(b, a, changed, Cover::kTiles)) {
      edges.push_back({j, (count - 1) * shard_[j]});  // Reduce-scatter.
    }
  };
  for (int i = 0; i < std::ssize(layouts_); ++i) {
    for (int j = 0; j < std::ssize(layouts_); ++j) connect(i, j);
  }
}

std::vector<int64_t> ExhaustiveSearch::Costs(int source, int64_t latency,
                                             int64_t limit) const {
  std::vector<int64_t> costs(layouts_.size(), kUnreached);
  costs[source] = 0;
  for (bool improved = true; std::exchange(improved, false);) {
    for (size_t i = 0; i < layouts_.size(); ++i) {
      for (const Edge& edge : edges_[i]) {
        const int64_t cost =
            costs[i] + edge.moved + (edge.communicates ? latency : 0);
        if (shard_[edge.target] <= limit && cost < costs[edge.target]) {
          costs[edge.target] = cost;
          improved = true;
        }
      }
    }
  }
  std::vector<int64_t> ended = costs;
  for (size_t i = 0; i < layouts_.size(); ++i) {
    for (int j : endings_[i]) {
      if (shard_[j] <= limit) ended[j] = std::min(ended[j], costs[i]);
    }
  }
  return ended;
}

std::vector<ExhaustiveSearch::Best> ExhaustiveSearch::From(
    int source, int64_t latency) const {
  std::vector<Best> best(layouts_.size(), {0, kUnreached});
  for (int64_t limit : std::set(shard_.begin(), shard_.end())) {
    if (limit < shard_[source]) continue;
    const std::vector<int64_t> costs = Costs(source, latency, limit);
    for (size_t i = 0; i < best.size(); ++i) {
      if (best[i].cost == kUnreached) best[i] = {limit, costs[i]};
    }
  }
  // What one all-reduce can do is never done in another way.
  for (const Edge& edge : edges_[source]) {
    if (edge.is_all_reduce) best[edge.target].cost = edge.moved + latency;
  }
  return best;
}

}  // namespace regatta
