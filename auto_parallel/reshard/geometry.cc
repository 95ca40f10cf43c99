#include "auto_parallel/reshard/geometry.h"

#include <algorithm>
#include <map>
#include <utility>

#include "auto_parallel/reshard/axis_parts.h"

namespace regatta {
namespace {

// The part of a shard of the elements `held` that is also in `other`.
std::optional<Selection> Overlapping(const Selection& held,
                                     const Selection& other) {
  Selection shared;
  for (size_t dim = 0; dim < held.size(); ++dim) {
    shared.push_back(SharedRuns(held[dim], other[dim]));
    if (shared.back().empty()) return std::nullopt;
  }
  return shared;
}

Selection RingSelection(const ReshardStep& step, RingPlace place,
                        Coordinates device) {
  Selection selection = ShardSelection(step.from, device);
  Runs& runs = selection[step.ring.dim];
  runs.clear();
  for (const Interval& run :
       RingRuns(step.from.dim(step.ring.dim)[0], place, device)) {
    if (run.size() > 0) runs.push_back(run);
  }
  return selection;
}

Selection InputSelection(const ReshardStep& step, Coordinates device) {
  return step.kind == StepKind::kRing
             ? RingSelection(step, step.ring.from, device)
             : ShardSelection(step.from, device);
}

Selection ResultSelection(const ReshardStep& step, Coordinates device) {
  if (step.kind == StepKind::kRing) {
    return RingSelection(step, step.ring.to, device);
  }
  Selection selection = ShardSelection(step.to, device);
  for (const Halo& halo : step.halos) {
    const Interval bounds = HaloBounds(halo, step.from, device);
    selection[halo.dim] = bounds.size() > 0 ? Runs{bounds} : Runs{};
  }
  return selection;
}

int64_t ProcessAt(const ProcessMesh& mesh, Coordinates device) {
  return mesh.process_ids()[mesh.PositionAt(device)];
}

// Of the devices that hold the same elements, one keeps them in a new partial.
bool KeepsItsCopy(const ReshardStep& step, Coordinates device) {
  const Ints first_shard = DeviceAlong(UsedAxes(step.from), 0, device);
  return IndexAlong(step.to.partial(), first_shard) == 0;
}

// Numbers the devices along the whole mesh axes `permuted` by the shard that
// they hold, then by which copy of it. A permute keeps each shard's number.
Axes Numbering(const Layout& layout, AxisSpan permuted,
               const ProcessMesh& mesh) {
  Axes all = UsedAxes(layout);
  const Axes unused = UnusedAxes(all, mesh);
  all.insert(all.end(), unused.begin(), unused.end());
  Axes numbering;
  for (const AxisPart& part : all) {
    if (Overlap(part, permuted)) numbering.push_back(part);
  }
  return numbering;
}

// A device sends to `target` and receives from `source`, which may be one.
std::vector<PeerTraffic> Pair(PeerTraffic target, PeerTraffic source) {
  if (target.process_id != source.process_id) return {target, source};
  target.receive = std::move(source.receive);
  return {target};
}

std::vector<PeerTraffic> PermutePeers(const ReshardStep& step,
                                      const ProcessMesh& mesh,
                                      Coordinates device) {
  const Axes before = Numbering(step.from, step.axes, mesh);
  const Axes after = Numbering(step.to, step.axes, mesh);
  const Selection input = ShardSelection(step.from, device);
  const Selection output = ShardSelection(step.to, device);
  return Pair(
      {ProcessAt(mesh, DeviceAlong(after, IndexAlong(before, device), device)),
       Overlapping(input, input), std::nullopt},
      {ProcessAt(mesh, DeviceAlong(before, IndexAlong(after, device), device)),
       std::nullopt, Overlapping(output, output)});
}

std::vector<PeerTraffic> GroupPeers(const ReshardStep& step, AxisSpan group,
                                    const ProcessMesh& mesh,
                                    Coordinates device) {
  const Selection input = InputSelection(step, device);
  const Selection output = ResultSelection(step, device);
  std::vector<PeerTraffic> peers(DeviceCount(group));
  for (int64_t i = 0; i < std::ssize(peers); ++i) {
    const Ints peer = DeviceAlong(group, i, device);
    peers[i] = {ProcessAt(mesh, peer),
                Overlapping(input, ResultSelection(step, peer)),
                Overlapping(output, InputSelection(step, peer))};
  }
  return peers;
}

// A turn of the ring involves two peers, however many devices it has.
std::vector<PeerTraffic> TurnPeers(const ReshardStep& step,
                                   const ProcessMesh& mesh,
                                   Coordinates device) {
  const int64_t count = DeviceCount(step.axes);
  const auto peer = [&](int64_t distance) {
    const int64_t index = IndexAlong(step.axes, device) + distance;
    return ProcessAt(
        mesh, DeviceAlong(step.axes, (index % count + count) % count, device));
  };
  const int distance = step.ring.to.turn - step.ring.from.turn;
  const Selection input = InputSelection(step, device);
  const Selection output = ResultSelection(step, device);
  return Pair({peer(distance), Overlapping(input, input), std::nullopt},
              {peer(-distance), std::nullopt, Overlapping(output, output)});
}

void DropIdle(std::vector<PeerTraffic>& peers) {
  std::erase_if(peers, [](const PeerTraffic& peer) {
    return !peer.send && !peer.receive;
  });
}

// Decides which copy of a shard each process of another mesh reads.
class Suppliers {
 public:
  Suppliers(const MeshLayout& from, const MeshLayout& to)
      : split_(from.layout.SplitAxes()),
        copies_(UnusedAxes(split_, from.mesh)),
        readers_(to.layout.SplitAxes()) {
    const Axes unused = UnusedAxes(readers_, to.mesh);
    readers_.insert(readers_.end(), unused.begin(), unused.end());
  }

  // A process reads its own copy if it has one; others take the copies in turn.
  bool Supplies(Coordinates sender, Coordinates reader,
                const std::optional<Ints>& reader_as_sender) const {
    if (reader_as_sender &&
        IndexAlong(split_, *reader_as_sender) == IndexAlong(split_, sender)) {
      return std::ranges::equal(sender, *reader_as_sender);
    }
    return IndexAlong(copies_, sender) ==
           IndexAlong(readers_, reader) % DeviceCount(copies_);
  }

 private:
  Axes split_;
  Axes copies_;
  Axes readers_;
};

}  // namespace

Runs SharedRuns(const Runs& held, const Runs& other) {
  Runs shared;
  int64_t position = 0;
  auto first = other.begin();
  for (const Interval& run : held) {
    while (first != other.end() && first->end <= run.begin) ++first;
    for (auto it = first; it != other.end() && it->begin < run.end; ++it) {
      const int64_t shift = position - run.begin;
      const Interval part{std::max(run.begin, it->begin) + shift,
                          std::min(run.end, it->end) + shift};
      if (!shared.empty() && shared.back().end == part.begin) {
        shared.back().end = part.end;
      } else {
        shared.push_back(part);
      }
    }
    position += run.size();
  }
  return shared;
}

Interval HaloBounds(const Halo& halo, const Layout& layout,
                    Coordinates device) {
  const ops::Window& window = halo.window;
  const Interval results =
      ShardBounds({halo.output_size, layout.dim(halo.dim)[0].axes}, device);
  // Leave out the results that read only padding.
  const int64_t gap = window.pad_before - window.extent;
  const int64_t reach = window.input_size + window.pad_before;
  if (window.input_size == 0 || reach <= 0) return {};
  const int64_t first =
      std::max(results.begin, gap < 0 ? 0 : gap / window.stride + 1);
  const int64_t last = std::min(results.end - 1, (reach - 1) / window.stride);
  if (first > last) return {};
  return {std::max<int64_t>(0, first * window.stride - window.pad_before),
          std::min(window.input_size, last * window.stride - gap)};
}

Runs RingRuns(const Piece& piece, RingPlace place, Coordinates device) {
  const int64_t count = DeviceCount(piece.axes);
  const int64_t index =
      (IndexAlong(piece.axes, device) + count - place.turn % count) % count;
  if (!place.is_zigzag) {
    return {ShardBounds(piece, DeviceAlong(piece.axes, index, device))};
  }
  // The early chunks are the larger, as their rows have the least work.
  const int64_t size = piece.size / (2 * count);
  const int64_t larger = piece.size % (2 * count);
  const auto chunk = [&](int64_t i) {
    return Interval{i * size + std::min(i, larger),
                    (i + 1) * size + std::min(i + 1, larger)};
  };
  return {chunk(index), chunk(2 * count - 1 - index)};
}

Shape ResultShape(const ReshardStep& step, Coordinates device) {
  if (step.kind == StepKind::kRing) {
    return SelectionShape(ResultSelection(step, device));
  }
  Shape shape = ShardShape(step.to, device);
  for (const Halo& halo : step.halos) {
    shape[halo.dim] = HaloBounds(halo, step.from, device).size();
  }
  return shape;
}

Traffic TrafficOf(const ReshardStep& step, const ProcessMesh& mesh,
                  Coordinates device) {
  Traffic traffic{ShardShape(step.from, device), ResultShape(step, device)};
  if (step.kind == StepKind::kPermute) {
    traffic.peers = PermutePeers(step, mesh, device);
    DropIdle(traffic.peers);
  } else if (step.kind == StepKind::kRing) {
    traffic.input_shape = SelectionShape(InputSelection(step, device));
    traffic.peers = step.ring.from.is_zigzag == step.ring.to.is_zigzag
                        ? TurnPeers(step, mesh, device)
                        : GroupPeers(step, step.axes, mesh, device);
    DropIdle(traffic.peers);
  } else if (Communicates(step.kind)) {
    traffic.peers = GroupPeers(step, step.axes, mesh, device);
    if (step.kind == StepKind::kHalo) DropIdle(traffic.peers);
  } else if (step.kind == StepKind::kSlice || KeepsItsCopy(step, device)) {
    traffic.peers = GroupPeers(step, {}, mesh, device);
    DropIdle(traffic.peers);
  }
  return traffic;
}

Traffic TrafficBetween(const MeshLayout& from, const MeshLayout& to,
                       int64_t process_id) {
  struct Roles {
    std::optional<Ints> sender;
    std::optional<Ints> reader;
  };
  std::map<int64_t, Roles> processes;
  for (int64_t i = 0; i < from.mesh.size(); ++i) {
    processes[from.mesh.process_ids()[i]].sender = from.mesh.CoordinatesAt(i);
  }
  for (int64_t i = 0; i < to.mesh.size(); ++i) {
    processes[to.mesh.process_ids()[i]].reader = to.mesh.CoordinatesAt(i);
  }
  const Roles& own = processes[process_id];
  Traffic traffic{own.sender ? ShardShape(from.layout, *own.sender) : Shape{0},
                  own.reader ? ShardShape(to.layout, *own.reader) : Shape{0}};
  const Suppliers suppliers(from, to);
  for (const auto& [id, other] : processes) {
    PeerTraffic peer{id};
    if (own.sender && other.reader &&
        suppliers.Supplies(*own.sender, *other.reader, other.sender)) {
      peer.send = Overlapping(ShardSelection(from.layout, *own.sender),
                              ShardSelection(to.layout, *other.reader));
    }
    if (own.reader && other.sender &&
        suppliers.Supplies(*other.sender, *own.reader, own.sender)) {
      peer.receive = Overlapping(ShardSelection(to.layout, *own.reader),
                                 ShardSelection(from.layout, *other.sender));
    }
    if (peer.send || peer.receive) traffic.peers.push_back(std::move(peer));
  }
  return traffic;
}

}  // namespace regatta
