#include <cstdint>
#include <vector>

#include "auto_parallel/reshard/state_graph.h"
#include "auto_parallel/reshard/state_stacks.h"

namespace regatta::reshard {

// Each recursion changes `now_` and restores it.
class StateGraph::EdgeLister {
 public:
  EdgeLister(const StateGraph& graph, State state, int64_t& budget,
             std::vector<Edge>& edges)
      : graph_(graph),
        atom_count_(static_cast<int>(graph.atoms_.size())),
        slot_count_(static_cast<int>(graph.slots_.size())),
        origin_(state),
        now_(state),
        budget_(budget),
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
    for (int slot = first; slot < slot_count_ && !IsSpent(); ++slot) {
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
  bool IsSpent() const { return budget_ <= 0; }
  bool IsFree(int atom) const {
    return (graph_.atoms_[atom].overlaps & now_.used) == 0;
  }
  bool IsOpen(int slot) const {
    return (graph_.slots_[slot].excludes & now_.split) == 0;
  }

  void Add(StepKind kind, int group) {
    --budget_;
    if (now_.state != origin_) edges_.push_back({now_.state, group, kind});
  }

  // Puts the lifted atoms on `first` and later slots. In an all-to-all every
  // device has a block for every other, so no slot both loses and gains.
  void Spread(const Lifted& lifted, int first, int remaining) {
    if (remaining == 1) return Add(lifted.kind, lifted.group);
    for (int atom = 0; atom < atom_count_ && !IsSpent(); ++atom) {
      if (!IsFree(atom) ||
          (graph_.atoms_[atom].covers & ~lifted.covered) != 0) {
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
      --budget_;
      if (graph_.CutsAlike(slot, original.Of(slot), now_.Of(slot))) {
        RefillFrom(original, slot + 1);
      }
      return;
    }
    for (int atom = 0; atom < atom_count_ && !IsSpent(); ++atom) {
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
  int64_t& budget_;
  std::vector<Edge>& edges_;
};

void StateGraph::AppendEdges(State state, bool with_permutes, int64_t& budget,
                             std::vector<Edge>& edges) const {
  EdgeLister lister(*this, state, budget, edges);
  lister.Reductions();
  lister.Slices();
  lister.Lift(0, {});
  if (with_permutes) lister.Permutes();
}

}  // namespace regatta::reshard
