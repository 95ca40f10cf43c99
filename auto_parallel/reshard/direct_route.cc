#include "auto_parallel/reshard/direct_route.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "auto_parallel/reshard/axis_parts.h"

namespace regatta::reshard {
namespace {

int64_t CountOfSize(const Axes& atoms, int size) {
  return std::ranges::count(atoms, size, &AxisPart::size);
}

bool IsFree(const AxisPart& atom, const Placement& placement) {
  return !Overlap(atom, placement.partial) &&
         std::ranges::none_of(placement.stacks, [&](const Axes& stack) {
           return Overlap(atom, stack);
         });
}

bool Remove(Axes& atoms, const AxisPart& atom) {
  auto* found = std::ranges::find(atoms, atom);
  if (found == atoms.end()) return false;
  atoms.erase(found);
  return true;
}

// Each stage does what it can; the last one gathers whatever is still wrong.
class Builder {
 public:
  explicit Builder(const Space& space)
      : space_(space), to_(space.to), now_(space.from) {}

  Route Build() && {
    Slice();
    Reduce();
    Slice();
    Ints sizes;
    for (const Axes& stack : now_.stacks) {
      for (const AxisPart& atom : stack) {
        if (std::ranges::count(sizes, atom.size) == 0)
          sizes.push_back(atom.size);
      }
    }
    for (int64_t size : sizes) AllToAll(static_cast<int>(size));
    PermuteIntoPlace();
    Gather();
    return std::move(route_);
  }

 private:
  size_t slots() const { return space_.slots.size(); }

  void Commit(StepKind kind, Placement next) {
    if (next == now_) return;
    now_ = next;
    route_.push_back({kind, std::move(next)});
  }

  // How many more atoms of `size` the slot ends with than `placement` has.
  int64_t Lacks(const Placement& placement, size_t slot, int size) const {
    return CountOfSize(to_.stacks[slot], size) -
           CountOfSize(placement.stacks[slot], size);
  }

  bool IsOpen(size_t slot) const {
    for (size_t other = 0; other < slots(); ++other) {
      if (space_.slots[slot].Excludes(space_.slots[other]) &&
          !now_.stacks[other].empty()) {
        return false;
      }
    }
    return true;
  }

  // Moves atoms from `pool` to their final depth on slots that lack their size.
  void PushIntoPlace(Placement& next, Axes& pool) const {
    for (size_t slot = 0; slot < slots(); ++slot) {
      Axes& stack = next.stacks[slot];
      const Axes& wanted = to_.stacks[slot];
      while (stack.size() < wanted.size() && IsOpen(slot) &&
             Lacks(next, slot, wanted[stack.size()].size) > 0 &&
             Remove(pool, wanted[stack.size()])) {
        stack.push_back(wanted[stack.size()]);
      }
    }
  }

  bool PushWhereLacking(Placement& next, const AxisPart& atom) const {
    for (size_t slot = 0; slot < slots(); ++slot) {
      if (Lacks(next, slot, atom.size) > 0 && IsOpen(slot)) {
        next.stacks[slot].push_back(atom);
        return true;
      }
    }
    return false;
  }

  // Leaves in `pool` the atoms for which no slot has a use.
  void Distribute(Placement& next, Axes& pool) const {
    PushIntoPlace(next, pool);
    for (const AxisPart& atom : Axes(pool)) {
      if (PushWhereLacking(next, atom)) Remove(pool, atom);
    }
  }

  Axes ToReduce() const {
    Axes atoms = now_.partial;
    if (space_.same_reduction) {
      for (const AxisPart& kept : to_.partial) Remove(atoms, kept);
    }
    return atoms;
  }

  void Slice() {
    Placement next = now_;
    Axes pool;
    for (const Axes& stack : to_.stacks) {
      for (const AxisPart& atom : stack) {
        if (IsFree(atom, now_)) pool.push_back(atom);
      }
    }
    PushIntoPlace(next, pool);
    const Axes scattered = ToReduce();
    pool.insert(pool.end(), space_.atoms.begin(), space_.atoms.end());
    for (const AxisPart& atom : pool) {
      int64_t lacking = -CountOfSize(scattered, atom.size);
      for (size_t slot = 0; slot < slots(); ++slot) {
        lacking += Lacks(next, slot, atom.size);
      }
      if (lacking > 0 && IsFree(atom, next)) PushWhereLacking(next, atom);
    }
    Commit(StepKind::kSlice, std::move(next));
  }

  void Reduce() {
    Placement next = now_;
    Axes pool = ToReduce();
    for (const AxisPart& atom : pool) Remove(next.partial, atom);
    Distribute(next, pool);
    Placement scattered = next;
    scattered.partial.insert(scattered.partial.end(), pool.begin(), pool.end());
    std::ranges::sort(scattered.partial);
    Commit(StepKind::kReduceScatter, std::move(scattered));
    Commit(StepKind::kAllReduce, std::move(next));
  }

  bool CanPermuteTo(const Placement& next) const {
    for (size_t slot = 0; slot < slots(); ++slot) {
      if (!CutAlike(space_.slots[slot].size, now_.stacks[slot],
                    next.stacks[slot])) {
        return false;
      }
    }
    return true;
  }

  // Moves atoms of `size` from slots with too many to those with too few,
  // after a permute if they are not on top.
  void AllToAll(int size) {
    int64_t room = 0;
    for (size_t slot = 0; slot < slots(); ++slot) {
      if (IsOpen(slot)) room += std::max<int64_t>(0, Lacks(now_, slot, size));
    }
    Placement on_top = now_;
    Placement next = now_;
    Axes pool;
    for (size_t slot = 0; slot < slots(); ++slot) {
      Axes& stack = next.stacks[slot];
      Axes taken;
      for (size_t i = stack.size(); i-- > 0 && room > 0;) {
        if (stack[i].size != size || Lacks(next, slot, size) >= 0) continue;
        taken.insert(taken.begin(), stack[i]);
        stack.erase(stack.begin() + i);
        --room;
      }
      on_top.stacks[slot] = stack;
      for (const AxisPart& atom : taken) {
        on_top.stacks[slot].push_back(atom);
        pool.push_back(atom);
      }
    }
    if (pool.empty() || !CanPermuteTo(on_top)) return;
    Commit(StepKind::kPermute, std::move(on_top));
    Distribute(next, pool);
    Commit(StepKind::kAllToAll, std::move(next));
  }

  std::optional<AxisPart> FreeAtom(const Placement& placement, int size) const {
    for (const AxisPart& atom : space_.atoms) {
      if (atom.size == size && IsFree(atom, placement)) return atom;
    }
    return std::nullopt;
  }

  // Puts each slot's final atoms at the bottom, under as many others as it has.
  void PermuteIntoPlace() {
    Placement next{to_.stacks, now_.partial};
    bool is_needed = false;
    for (size_t slot = 0; slot < slots(); ++slot) {
      const Axes& wanted = to_.stacks[slot];
      is_needed |= SharedDepth(now_.stacks[slot], wanted) < wanted.size();
      for (const AxisPart& atom : now_.stacks[slot]) {
        if (CountOfSize(next.stacks[slot], atom.size) >=
            CountOfSize(now_.stacks[slot], atom.size)) {
          continue;
        }
        const std::optional<AxisPart> surplus =
            IsFree(atom, next) ? atom : FreeAtom(next, atom.size);
        if (!surplus) return;
        next.stacks[slot].push_back(*surplus);
      }
      if (DeviceCount(next.stacks[slot]) != DeviceCount(now_.stacks[slot])) {
        return;
      }
    }
    if (is_needed && CanPermuteTo(next)) {
      Commit(StepKind::kPermute, std::move(next));
    }
  }

  // Atoms that end up partial may stay, unless they lie on one that may not.
  void Gather() {
    Placement next = now_;
    for (size_t slot = 0; slot < slots(); ++slot) {
      Axes& stack = next.stacks[slot];
      size_t depth = SharedDepth(stack, to_.stacks[slot]);
      while (depth < stack.size() &&
             std::ranges::binary_search(to_.partial, stack[depth])) {
        ++depth;
      }
      stack.resize(depth);
    }
    Commit(StepKind::kAllGather, std::move(next));
  }

  const Space& space_;
  const Placement& to_;
  Placement now_;
  Route route_;
};

}  // namespace

Route DirectRoute(const Space& space) { return Builder(space).Build(); }

}  // namespace regatta::reshard
