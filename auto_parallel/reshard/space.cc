#include "auto_parallel/reshard/space.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "auto_parallel/reshard/axis_parts.h"

namespace regatta::reshard {
namespace {

// Sorts `cuts`, and says whether each then divides the next.
bool SortIntoChain(Ints& cuts) {
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return std::ranges::adjacent_find(cuts, [](int64_t a, int64_t b) {
           return b % a != 0;
         }) == cuts.end();
}

// The sizes of the largest pieces that both cuts of a dimension are made of.
std::optional<Ints> CommonPieces(const DimLayout& a, const DimLayout& b) {
  Ints cuts = {1};
  for (const DimLayout* dim : {&a, &b}) {
    int64_t product = 1;
    for (const Piece& piece : *dim) cuts.push_back(product *= piece.size);
  }
  if (!SortIntoChain(cuts)) return std::nullopt;
  Ints sizes;
  for (size_t i = 1; i < cuts.size(); ++i) {
    sizes.push_back(cuts[i] / cuts[i - 1]);
  }
  return sizes;
}

std::optional<DimLayout> InPieces(const DimLayout& dim, const Ints& sizes) {
  const auto factors = CutExactly(dim, sizes);
  if (!factors) return std::nullopt;
  DimLayout pieces;
  for (const DimLayout& factor : *factors) {
    if (factor.size() != 1) return std::nullopt;
    pieces.push_back(factor[0]);
  }
  return pieces;
}

void AddSlot(Space& space, const Slot& slot, const Axes& from, const Axes& to) {
  space.slots.push_back(slot);
  space.from.stacks.push_back(from);
  space.to.stacks.push_back(to);
}

bool AddSharedSlots(Space& space, int dim, const DimLayout& from,
                    const DimLayout& to) {
  if (!std::ranges::equal(from, to, {}, &Piece::size, &Piece::size)) {
    return false;
  }
  for (size_t i = 0; i < from.size(); ++i) {
    AddSlot(space, {dim, from[i].size}, from[i].axes, to[i].axes);
  }
  return true;
}

void AddSlots(Space& space, int dim, const DimLayout& from,
              const DimLayout& to) {
  if (AddSharedSlots(space, dim, from, to)) return;
  if (const std::optional<Ints> sizes = CommonPieces(from, to)) {
    const std::optional<DimLayout> a = InPieces(from, *sizes);
    const std::optional<DimLayout> b = InPieces(to, *sizes);
    if (a && b && AddSharedSlots(space, dim, *a, *b)) return;
  }
  for (const Piece& piece : from) {
    AddSlot(space, {dim, piece.size, Slot::End::kFrom}, piece.axes, {});
  }
  for (const Piece& piece : to) {
    AddSlot(space, {dim, piece.size, Slot::End::kTo}, {}, piece.axes);
  }
}

void AddCuts(const Placement& placement, int axis, Ints& cuts) {
  const auto add = [&](const Axes& parts) {
    for (const AxisPart& part : parts) {
      if (part.axis != axis) continue;
      cuts.push_back(part.stride);
      cuts.push_back(int64_t{part.stride} * part.size);
    }
  };
  for (const Axes& stack : placement.stacks) add(stack);
  add(placement.partial);
}

using Atoms = decltype(Space::atoms);

// The atoms of one end, major to minor. They are also those of the `other`,
// unless the two cut an axis in ways that do not nest, as 2x3 and 3x2 do.
Atoms AtomsOf(const Placement& end, const Placement& other,
              const ProcessMesh& mesh, Grain grain) {
  Atoms atoms;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    Ints cuts = {1, mesh.shape()[axis]};
    AddCuts(end, axis, cuts);
    SortIntoChain(cuts);
    Ints both = cuts;
    AddCuts(other, axis, both);
    if (SortIntoChain(both)) cuts = std::move(both);
    for (size_t i = cuts.size() - 1; i > 0; --i) {
      const AxisPart part{axis, static_cast<int>(cuts[i - 1]),
                          static_cast<int>(cuts[i] / cuts[i - 1])};
      const Axes parts = grain == Grain::kPrime ? PrimeParts(part) : Axes{part};
      atoms.insert(atoms.end(), parts.begin(), parts.end());
    }
  }
  return atoms;
}

void AppendAtomsIn(const AxisPart& part, const Atoms& atoms, Axes& out) {
  for (const AxisPart& atom : atoms) {
    if (Contains(part, atom)) out.push_back(atom);
  }
}

// Axes of size 1 have no atoms, so they disappear.
void CutIntoAtoms(const Space& space, const Atoms& atoms, Placement& end) {
  for (size_t slot = 0; slot < end.stacks.size(); ++slot) {
    Axes stack;
    for (const AxisPart& part : end.stacks[slot]) {
      if (part.size == 1) continue;
      Axes nested = stack;
      AppendAtomsIn(part, atoms, nested);
      stack.push_back(part);
      if (CutAlike(space.slots[slot].size, stack, nested)) stack = nested;
    }
    end.stacks[slot] = std::move(stack);
  }
  Axes partial;
  for (const AxisPart& part : end.partial) AppendAtomsIn(part, atoms, partial);
  std::ranges::sort(partial);
  end.partial = std::move(partial);
}

// Nested parts of an axis are written as the axis where that cuts alike.
Piece PieceOf(const Slot& slot, const Axes& stack) {
  Axes joined = JoinNeighbours(stack);
  if (!CutAlike(slot.size, joined, stack)) return {slot.size, stack};
  return {slot.size, std::move(joined)};
}

Layout LayoutOf(const Space& space, const Placement& placement,
                const Layout& from) {
  absl::InlinedVector<Slot::End, 8> unused(from.rank(), Slot::End::kTo);
  for (size_t i = 0; i < space.slots.size(); ++i) {
    if (space.slots[i].end == Slot::End::kTo && !placement.stacks[i].empty()) {
      unused[space.slots[i].dim] = Slot::End::kFrom;
    }
  }
  std::vector<DimLayout> dims(from.rank());
  for (size_t i = 0; i < space.slots.size(); ++i) {
    const Slot& slot = space.slots[i];
    if (slot.end == unused[slot.dim]) continue;
    dims[slot.dim].push_back(PieceOf(slot, placement.stacks[i]));
  }
  return Layout(std::move(dims), placement.partial, from.reduction());
}

// What `a` has on its stacks above the atoms that it shares with `b`.
Axes Above(const Placement& a, const Placement& b) {
  Axes above;
  for (size_t i = 0; i < a.stacks.size(); ++i) {
    const Axes& stack = a.stacks[i];
    above.insert(above.end(), stack.begin() + SharedDepth(stack, b.stacks[i]),
                 stack.end());
  }
  return above;
}

// In the order of a layout's partial axes.
Axes PartialOnlyIn(const Placement& a, const Placement& b) {
  Axes only;
  std::ranges::set_difference(a.partial, b.partial, std::back_inserter(only));
  return Layout({}, std::move(only)).partial();
}

// The whole mesh axes on which some atom has another role after a permute.
Axes PermutedAxes(const Placement& before, const Placement& after,
                  const ProcessMesh& mesh) {
  Axes changed;
  std::ranges::set_symmetric_difference(before.partial, after.partial,
                                        std::back_inserter(changed));
  for (size_t i = 0; i < before.stacks.size(); ++i) {
    AxisSpan a = before.stacks[i];
    AxisSpan b = after.stacks[i];
    for (int64_t count_a = 1, count_b = 1; !a.empty() || !b.empty();) {
      const bool take_a = count_a <= count_b && !a.empty();
      const bool take_b = count_b <= count_a && !b.empty();
      const bool stays = take_a && take_b && a.front() == b.front();
      const auto take = [&](AxisSpan& stack, int64_t& count) {
        if (!stays) changed.push_back(stack.front());
        count *= stack.front().size;
        stack.remove_prefix(1);
      };
      if (take_a) take(a, count_a);
      if (take_b) take(b, count_b);
    }
  }
  Axes axes;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (std::ranges::count(changed, axis, &AxisPart::axis) > 0) {
      axes.push_back(AxisPart::Whole(mesh, axis));
    }
  }
  return axes;
}

// Groups are ordered as the blocks lie in the larger shard, which spares
// packing them when a leading dimension changes.
Axes AxesOfMove(StepKind kind, const Placement& before, const Placement& after,
                const ProcessMesh& mesh) {
  switch (kind) {
    case StepKind::kAllGather:
    case StepKind::kAllToAll:
      return JoinNeighbours(Above(before, after));
    case StepKind::kAllReduce:
      return PartialOnlyIn(before, after);
    case StepKind::kMakePartial:
      return PartialOnlyIn(after, before);
    case StepKind::kPermute:
      return PermutedAxes(before, after, mesh);
    default:
      return JoinNeighbours(Above(after, before));
  }
}

}  // namespace

Space MakeSpace(const Layout& from, const Layout& to, const ProcessMesh& mesh,
                Grain grain) {
  Space space;
  for (int dim = 0; dim < from.rank(); ++dim) {
    AddSlots(space, dim, from.dim(dim), to.dim(dim));
  }
  space.from.partial = from.partial();
  space.to.partial = to.partial();
  space.elements = NumElements(from.shape());
  space.same_reduction = from.reduction() == to.reduction();

  space.atoms = AtomsOf(space.from, space.to, mesh, grain);
  const Atoms to_atoms = AtomsOf(space.to, space.from, mesh, grain);
  CutIntoAtoms(space, space.atoms, space.from);
  CutIntoAtoms(space, to_atoms, space.to);
  for (const AxisPart& atom : to_atoms) {
    if (std::ranges::count(space.atoms, atom) == 0) space.atoms.push_back(atom);
  }
  return space;
}

size_t SharedDepth(const Axes& a, const Axes& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

std::vector<ReshardStep> StepsOf(const Space& space, const Route& route,
                                 const Layout& from, const Layout& to,
                                 const ProcessMesh& mesh) {
  std::vector<ReshardStep> steps;
  const Placement* before = &space.from;
  const auto add = [&](StepKind kind, const Placement& after, bool is_last) {
    steps.push_back({kind, AxesOfMove(kind, *before, after, mesh),
                     steps.empty() ? from : steps.back().to,
                     is_last ? to : LayoutOf(space, after, from)});
    before = &after;
  };
  for (size_t i = 0; i < route.size(); ++i) {
    // A slice is part of any local step that follows it.
    const bool is_last = i + 1 == route.size();
    if (route[i].kind == StepKind::kSlice &&
        (is_last || route[i + 1].kind == StepKind::kSlice)) {
      continue;
    }
    add(route[i].kind, route[i].result, is_last && route[i].result == space.to);
  }
  if (steps.empty() || *before != space.to) {
    add(before->partial == space.to.partial ? StepKind::kSlice
                                            : StepKind::kMakePartial,
        space.to, true);
  }
  // Cutting an axis of 6 as 3x2 in place of 2x3 moves nothing.
  std::erase_if(steps,
                [](const ReshardStep& step) { return step.from == step.to; });
  return steps;
}

}  // namespace regatta::reshard
