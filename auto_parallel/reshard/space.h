#ifndef REGATTA_AUTO_PARALLEL_RESHARD_SPACE_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_SPACE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/step.h"

// The planner's view of a redistribution. The mesh is cut into *atoms* and the
// tensor into *slots*, and a layout is a stack of atoms on each slot.
// Collectives take atoms off the tops of stacks and put them on others.
namespace regatta::reshard {

// A dimension, or a piece of one.
struct Slot {
  // Where the two ends cut a dimension into pieces that do not line up, each
  // has its own slots, and only one end's can be split at a time.
  enum class End : uint8_t { kBoth, kFrom, kTo };

  int dim = 0;
  int64_t size = 1;
  End end = End::kBoth;

  bool Excludes(const Slot& other) const {
    return dim == other.dim && end != other.end;
  }
};

struct Placement {
  absl::InlinedVector<Axes, 4> stacks;  // For each slot, major to minor.
  Axes partial;                         // Sorted.

  bool operator==(const Placement&) const = default;
};

enum class Grain : uint8_t {
  kCoarse,  // Mesh axes are cut only where either end cuts them.
  kPrime,
};

struct Space {
  absl::InlinedVector<Slot, 4> slots;

  // Parts of the mesh of the chosen grain. A stack of either end may also hold
  // a larger part, where nesting its atoms would move an uneven shard's bounds.
  absl::InlinedVector<AxisPart, 8> atoms;

  Placement from;
  Placement to;
  int64_t elements = 1;
  bool same_reduction = true;
};

// The layouts are valid on `mesh` and have one shape, which has elements.
Space MakeSpace(const Layout& from, const Layout& to, const ProcessMesh& mesh,
                Grain grain);

// How many atoms the stacks share, from the bottom.
size_t SharedDepth(const Axes& a, const Axes& b);

struct Move {
  StepKind kind = StepKind::kSlice;
  Placement result;
};

// Moves from `Space::from` to where a local step, or none, gives `Space::to`.
using Route = std::vector<Move>;

// Turns `route` into steps that start at `from` and end at `to`.
std::vector<ReshardStep> StepsOf(const Space& space, const Route& route,
                                 const Layout& from, const Layout& to,
                                 const ProcessMesh& mesh);

}  // namespace regatta::reshard

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_SPACE_H_
