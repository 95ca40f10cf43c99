#include "auto_parallel/reshard/state_graph.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "auto_parallel/reshard/axis_parts.h"
#include "auto_parallel/reshard/state_stacks.h"

namespace regatta::reshard {
namespace {

// Slots that neither end splits can hold atoms on the way. This many are tried.
constexpr size_t kSpareSlots = 2;

int64_t Extent(int64_t size, int64_t count) {
  return (size + count - 1) / count;
}

}  // namespace

std::optional<StateGraph> StateGraph::Create(const Space& space) {
  StateGraph graph(space);
  if (!graph.AddAtoms() || !graph.AddSlots()) return std::nullopt;
  graph.start_ = graph.StateOf(space.from);
  const Stacks final_stacks(graph.StateOf(space.to));
  graph.final_partial_ = final_stacks.partial;
  graph.final_shard_ = graph.smallest_final_shard_ = space.elements;
  for (int i = 0; i < std::ssize(graph.slots_); ++i) {
    SearchedSlot& slot = graph.slots_[i];
    const int64_t count = DeviceCount(space.to.stacks[slot.index]);
    slot.final_depth = final_stacks.depth[i];
    std::ranges::copy(final_stacks.atoms[i], slot.final_stack.begin());
    slot.final_extent = Extent(slot.size, count);
    if (count == 1) continue;
    graph.final_shard_ = graph.final_shard_ / slot.size * slot.final_extent;
    graph.smallest_final_shard_ =
        graph.smallest_final_shard_ / slot.size * (slot.size / count);
  }
  return graph;
}

bool StateGraph::AddAtoms() {
  for (const AxisPart& part : space_->atoms) atoms_.push_back({part});
  for (const Placement* end : {&space_->from, &space_->to}) {
    for (const Axes& stack : end->stacks) {
      for (const AxisPart& part : stack) {
        if (IndexOf(part) == std::ssize(atoms_)) atoms_.push_back({part});
      }
    }
  }
  if (atoms_.size() > kMaxAtoms) return false;
  for (Atom& atom : atoms_) {
    for (int i = 0; i < std::ssize(atoms_); ++i) {
      if (Overlap(atom.part, atoms_[i].part)) atom.overlaps |= Bit(i);
      if (i < std::ssize(space_->atoms) &&
          Contains(atom.part, atoms_[i].part)) {
        atom.covers |= Bit(i);
      }
    }
  }
  return true;
}

bool StateGraph::AddSlots() {
  absl::InlinedVector<SearchedSlot, 4> spare;
  for (int i = 0; i < std::ssize(space_->slots); ++i) {
    const SearchedSlot slot{i, space_->slots[i].size};
    if (!space_->from.stacks[i].empty() || !space_->to.stacks[i].empty()) {
      slots_.push_back(slot);
    } else {
      spare.push_back(slot);
    }
  }
  if (spare.size() > kSpareSlots) {
    // The best are those that the most devices divide, then the longest.
    int64_t devices = 1;
    for (const AxisPart& atom : space_->atoms) devices *= atom.size;
    std::ranges::stable_sort(spare, std::greater(), [&](const SearchedSlot& s) {
      return std::pair(std::gcd(s.size, devices), s.size);
    });
    spare.resize(kSpareSlots);
  }
  slots_.insert(slots_.end(), spare.begin(), spare.end());
  if (slots_.size() > kMaxSlots) return false;
  for (SearchedSlot& slot : slots_) {
    for (int i = 0; i < std::ssize(slots_); ++i) {
      if (space_->slots[slot.index].Excludes(space_->slots[slots_[i].index])) {
        slot.excludes |= Bit(i);
      }
    }
  }
  return true;
}

int StateGraph::IndexOf(const AxisPart& part) const {
  return static_cast<int>(std::ranges::find(atoms_, part, &Atom::part) -
                          atoms_.begin());
}

StateGraph::State StateGraph::StateOf(const Placement& placement) const {
  Stacks stacks(0);
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    for (const AxisPart& part : placement.stacks[slots_[slot].index]) {
      stacks.Push(slot, IndexOf(part));
    }
  }
  for (const AxisPart& part : placement.partial) {
    stacks.TogglePartial(Bit(IndexOf(part)));
  }
  return stacks.state;
}

Placement StateGraph::PlacementOf(State state) const {
  const Stacks stacks(state);
  Placement placement;
  placement.stacks.resize(space_->slots.size());
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    for (int i = 0; i < stacks.depth[slot]; ++i) {
      placement.stacks[slots_[slot].index].push_back(
          atoms_[stacks.atoms[slot][i]].part);
    }
  }
  for (int atom = 0; atom < std::ssize(atoms_); ++atom) {
    if ((stacks.partial & Bit(atom)) != 0) {
      placement.partial.push_back(atoms_[atom].part);
    }
  }
  std::ranges::sort(placement.partial);
  return placement;
}

bool StateGraph::CutsAlike(int slot, Stack a, Stack b) const {
  std::array<AxisPart, kMaxAtoms> parts_a;
  std::array<AxisPart, kMaxAtoms> parts_b;
  for (size_t i = 0; i < a.size(); ++i) parts_a[i] = atoms_[a[i]].part;
  for (size_t i = 0; i < b.size(); ++i) parts_b[i] = atoms_[b[i]].part;
  const AxisSpan span_a(parts_a.data(), a.size());
  const AxisSpan span_b(parts_b.data(), b.size());
  return DeviceCount(span_a) == DeviceCount(span_b) &&
         CutAlike(slots_[slot].size, span_a, span_b);
}

// Each atom must become partial, or already cut what it cuts at the end.
bool StateGraph::CanBecomePartial(const Stacks& stacks) const {
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    const Stack now = stacks.Of(slot);
    const Stack last(slots_[slot].final_stack.data(), slots_[slot].final_depth);
    for (size_t depth = 0; depth < now.size(); ++depth) {
      if ((atoms_[now[depth]].covers & ~final_partial_) == 0) continue;
      const size_t end = std::ranges::find(last, now[depth]) - last.begin();
      if (end == last.size() ||
          !CutsAlike(slot, now.first(depth), last.first(end))) {
        return false;
      }
    }
  }
  return true;
}

StateGraph::Estimate StateGraph::Evaluate(State state) const {
  const Stacks stacks(state);
  int64_t whole = 1;     // Over the slots that are split now or at the end:
  int64_t held = 1;      // their size, the first device's share of it now,
  int64_t kept = 1;      // and how much of that share it ends with.
  bool moves = false;    // Whether some atom is not in its final place.
  bool crosses = false;  // Whether some device keeps nothing.
  for (int i = 0; i < std::ssize(slots_); ++i) {
    const SearchedSlot& slot = slots_[i];
    if (stacks.depth[i] == 0 &&
        (slot.final_depth == 0 || (slot.excludes & stacks.split) != 0)) {
      continue;
    }
    int64_t count = 1;
    bool in_place = true;
    for (int depth = 0; depth < stacks.depth[i]; ++depth) {
      const int atom = stacks.atoms[i][depth];
      count *= atoms_[atom].part.size;
      if (in_place && depth < slot.final_depth) {
        if (atom == slot.final_stack[depth]) continue;
        crosses |= (atoms_[atom].overlaps & Bit(slot.final_stack[depth])) == 0;
      }
      in_place = false;
      moves = true;
    }
    const int64_t extent = Extent(slot.size, count);
    whole *= slot.size;
    held *= extent;
    kept *= std::min(extent, slot.final_extent);
  }
  const int64_t rest = space_->elements / whole;
  const Mask may_stay_partial = space_->same_reduction ? final_partial_ : 0;
  const bool reduces = (stacks.partial & ~may_stay_partial) != 0;
  if (final_partial_ != 0) {
    return {rest * held, !reduces && CanBecomePartial(stacks) ? 0 : 1, 0};
  }
  // Each device receives at least the part of its last shard that it lacks.
  return {rest * held, (reduces ? 1 : 0) + (moves ? 1 : 0),
          reduces ? final_shard_
                  : std::max(final_shard_ - rest * kept,
                             crosses ? smallest_final_shard_ : 0)};
}

}  // namespace regatta::reshard
