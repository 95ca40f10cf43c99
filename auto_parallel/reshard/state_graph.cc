#include "auto_parallel/reshard/state_graph.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

#include "auto_parallel/reshard/axis_parts.h"

namespace regatta::reshard {
namespace {

// An atom's byte: 0 if unused, this if partial, or else its slot and depth.
constexpr uint64_t kPartial = 255;

// Slots that neither end splits can hold atoms on the way. This many are tried.
constexpr size_t kSpareSlots = 2;

constexpr uint32_t Bit(int index) { return uint32_t{1} << index; }

constexpr uint64_t Place(int slot, int depth) {
  return 1 + slot * StateGraph::kMaxAtoms + depth;
}

int64_t Extent(int64_t size, int64_t count) {
  return (size + count - 1) / count;
}

}  // namespace

// A state, unpacked so that atoms can be pushed and popped.
class StateGraph::Stacks {
 public:
  explicit Stacks(State packed) : state(packed) {
    for (int atom = 0; packed != 0; ++atom, packed >>= 8) {
      const uint64_t place = packed & 0xff;
      if (place == 0) continue;
      used |= Bit(atom);
      if (place == kPartial) {
        partial |= Bit(atom);
        continue;
      }
      const auto slot = static_cast<int>((place - 1) / kMaxAtoms);
      atoms[slot][(place - 1) % kMaxAtoms] = atom;
      ++depth[slot];
      split |= Bit(slot);
    }
  }

  void Push(int slot, int atom) {
    state |= Place(slot, depth[slot]) << (8 * atom);
    atoms[slot][depth[slot]++] = atom;
    used |= Bit(atom);
    split |= Bit(slot);
  }

  int Pop(int slot) {
    const int atom = atoms[slot][--depth[slot]];
    state &= ~(uint64_t{0xff} << (8 * atom));
    used &= ~Bit(atom);
    if (depth[slot] == 0) split &= ~Bit(slot);
    return atom;
  }

  Stack Of(int slot) const { return {atoms[slot], depth[slot]}; }

  // Makes unused atoms partial, and partial atoms unused.
  void TogglePartial(Mask toggled) {
    used ^= toggled;
    partial ^= toggled;
    for (; toggled != 0; toggled &= toggled - 1) {
      state ^= kPartial << (8 * std::countr_zero(toggled));
    }
  }

  State state;
  Mask used = 0;
  Mask partial = 0;
  Mask split = 0;  // The slots that hold an atom.
  uint8_t depth[kMaxSlots] = {};
  uint8_t atoms[kMaxSlots][kMaxAtoms] = {};
};

// Each recursion changes `now_` and restores it.
class StateGraph::EdgeLister {
 public:
  EdgeLister(const StateGraph& graph, State state, size_t limit,
             std::vector<Edge>& edges)
      : graph_(graph),
        atom_count_(static_cast<int>(graph.atoms_.size())),
        slot_count_(static_cast<int>(graph.slots_.size())),
        origin_(state),
        now_(state),
        limit_(limit),
        edges_(edges) {}

  // One atom at a time: slices are free, so longer ones need no edges.
  void Slices() {
    for (int atom = 0; atom < atom_count_; ++atom) {
      if (!IsFree(atom)) continue;
      for (int slot = 0; slot < slot_count_; ++slot) {
        if (!IsOpen(slot)) continue;
        now_.Push(slot, atom);
        Add(StepKind::kSlice, 1);
        now_.Pop(slot);
      }
    }
  }

  void Reductions() {
    const Mask partial = now_.partial;
    for (Mask set = partial; set != 0; set = (set - 1) & partial) {
      int group = 1;
      for (int atom = 0; atom < atom_count_; ++atom) {
        if ((set & Bit(atom)) != 0) group *= SizeOf(atom);
      }
      now_.TogglePartial(set);
      Add(StepKind::kAllReduce, group);
      Spread({StepKind::kReduceScatter, group, set, 0}, 0, group);
      now_.TogglePartial(set);
    }
  }

  // Atoms taken off the stacks, and what then happens to them.
  struct Lifted {
    StepKind kind = StepKind::kAllToAll;
    int group = 1;
    Mask covered = 0;
    Mask sources = 0;  // Slots.
  };

  // Takes atoms off `first` and later slots, and gathers them or moves them.
  void Lift(int first, const Lifted& lifted) {
    for (int slot = first; slot < slot_count_ && !IsFull(); ++slot) {
      if (now_.depth[slot] == 0) continue;
      const int atom = now_.Pop(slot);
      const Lifted more{lifted.kind, lifted.group * SizeOf(atom),
                        lifted.covered | graph_.atoms_[atom].covers,
                        lifted.sources | Bit(slot)};
      Add(StepKind::kAllGather, more.group);
      Spread(more, 0, more.group);
      Lift(slot, more);
      now_.Push(slot, atom);
    }
  }

  void Permutes() {
    const Stacks original = now_;
    now_ = Stacks(0);
    RefillFrom(original, 0);
  }

 private:
  int SizeOf(int atom) const { return graph_.atoms_[atom].part.size; }
  bool IsFull() const { return edges_.size() >= limit_; }
  bool IsFree(int atom) const {
    return (graph_.atoms_[atom].overlaps & now_.used) == 0;
  }
  bool IsOpen(int slot) const {
    return (graph_.slots_[slot].excludes & now_.split) == 0;
  }

  void Add(StepKind kind, int group) {
    if (now_.state != origin_) edges_.push_back({now_.state, group, kind});
  }

  // Puts the lifted atoms on `first` and later slots. In an all-to-all every
  // device has a block for every other, so no slot both loses and gains.
  void Spread(const Lifted& lifted, int first, int remaining) {
    if (remaining == 1) return Add(lifted.kind, lifted.group);
    for (int atom = 0; atom < atom_count_ && !IsFull(); ++atom) {
      if (!IsFree(atom) || (graph_.atoms_[atom].covers & ~lifted.covered) != 0) {
        continue;
      }
      const int rest = remaining / SizeOf(atom);
      for (int slot = first; slot < slot_count_; ++slot) {
        const Mask rivals = Bit(slot) | graph_.slots_[slot].excludes;
        if ((rivals & lifted.sources) != 0 || !IsOpen(slot)) continue;
        now_.Push(slot, atom);
        Spread(lifted, slot, rest);
        now_.Pop(slot);
      }
    }
  }

  int CountOn(const Stacks& stacks, int slot) const {
    int count = 1;
    for (int i = 0; i < stacks.depth[slot]; ++i) {
      count *= SizeOf(stacks.atoms[slot][i]);
    }
    return count;
  }

  // Splits `slot` and later ones into the shards of `original`, in every way.
  void RefillFrom(const Stacks& original, int slot) {
    while (slot < slot_count_ && original.depth[slot] == 0) ++slot;
    if (slot < slot_count_) {
      return Refill(original, slot, CountOn(original, slot));
    }
    int parts = 1;
    for (int atom = 0; atom < atom_count_; ++atom) {
      if ((original.partial & Bit(atom)) != 0) parts *= SizeOf(atom);
    }
    RefillPartial(0, parts);
  }

  void Refill(const Stacks& original, int slot, int remaining) {
    if (remaining == 1) {
      if (graph_.CutsAlike(slot, original.Of(slot), now_.Of(slot))) {
        RefillFrom(original, slot + 1);
      }
      return;
    }
    for (int atom = 0; atom < atom_count_ && !IsFull(); ++atom) {
      if (!IsFree(atom) || remaining % SizeOf(atom) != 0) continue;
      now_.Push(slot, atom);
      Refill(original, slot, remaining / SizeOf(atom));
      now_.Pop(slot);
    }
  }

  void RefillPartial(int first, int remaining) {
    if (remaining == 1) return Add(StepKind::kPermute, 1);
    for (int atom = first; atom < std::ssize(graph_.space_->atoms); ++atom) {
      if (!IsFree(atom) || remaining % SizeOf(atom) != 0) continue;
      now_.TogglePartial(Bit(atom));
      RefillPartial(atom + 1, remaining / SizeOf(atom));
      now_.TogglePartial(Bit(atom));
    }
  }

  const StateGraph& graph_;
  int atom_count_;
  int slot_count_;
  State origin_;
  Stacks now_;
  size_t limit_;
  std::vector<Edge>& edges_;
};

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
      if (i < std::ssize(space_->atoms) && Contains(atom.part, atoms_[i].part)) {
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
  int64_t whole = 1;       // Over the slots that are split now or at the end:
  int64_t held = 1;        // their size, the first device's share of it now,
  int64_t kept = 1;        // and how much of that share it ends with.
  bool moves = false;      // Whether some atom is not in its final place.
  bool crosses = false;    // Whether some device keeps nothing.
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

void StateGraph::AppendEdges(State state, bool with_permutes, size_t limit,
                             std::vector<Edge>& edges) const {
  EdgeLister lister(*this, state, limit, edges);
  lister.Reductions();
  lister.Slices();
  lister.Lift(0, {});
  if (with_permutes) lister.Permutes();
}

}  // namespace regatta::reshard
