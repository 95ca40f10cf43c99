#ifndef REGATTA_AUTO_PARALLEL_RESHARD_STATE_GRAPH_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_STATE_GRAPH_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "auto_parallel/reshard/space.h"
#include "auto_parallel/reshard/step.h"

namespace regatta::reshard {

// The placements of a small space, packed into words, and the collectives that
// lead from each to others. Nothing here allocates for a state.
class StateGraph {
 public:
  static constexpr int kMaxAtoms = 8;
  static constexpr int kMaxSlots = 12;

  // One byte for each atom: where it is.
  using State = uint64_t;

  struct Edge {
    State target = 0;
    int32_t group = 1;  // The devices that take part in one collective.
    StepKind kind = StepKind::kSlice;
  };

  struct Estimate {
    int64_t shard = 0;  // Elements in the largest shard.

    // What at least remains. With no collective, a local step ends the route.
    int collectives = 0;
    int64_t moved = 0;
  };

  // Nothing if the space is past the limits above. It must outlive the graph.
  static std::optional<StateGraph> Create(const Space& space);

  State start() const { return start_; }
  int64_t final_shard() const { return final_shard_; }
  Placement PlacementOf(State state) const;
  Estimate Evaluate(State state) const;

  // Appends the edges that leave `state`; of permutes, only `with_permutes`.
  // Each try is taken off `budget`, and the list is cut short if that runs out.
  void AppendEdges(State state, bool with_permutes, int64_t& budget,
                   std::vector<Edge>& edges) const;

 private:
  using Mask = uint32_t;  // A set of atoms or of slots.
  using Stack = absl::Span<const uint8_t>;
  class Stacks;
  class EdgeLister;

  struct Atom {
    AxisPart part;
    Mask overlaps = 0;
    Mask covers = 0;  // The atoms of `Space::atoms` that lie in it.
  };

  struct SearchedSlot {
    int index = 0;  // In `Space::slots`.
    int64_t size = 1;
    Mask excludes = 0;
    int final_depth = 0;
    std::array<uint8_t, kMaxAtoms> final_stack = {};
    int64_t final_extent = 1;
  };

  explicit StateGraph(const Space& space) : space_(&space) {}
  bool AddAtoms();
  bool AddSlots();
  int IndexOf(const AxisPart& part) const;
  State StateOf(const Placement& placement) const;
  bool CutsAlike(int slot, Stack a, Stack b) const;
  bool CanBecomePartial(const Stacks& stacks) const;

  const Space* space_;
  absl::InlinedVector<Atom, kMaxAtoms> atoms_;
  absl::InlinedVector<SearchedSlot, kMaxSlots> slots_;
  State start_ = 0;
  Mask final_partial_ = 0;
  int64_t final_shard_ = 0;
  int64_t smallest_final_shard_ = 0;
};

}  // namespace regatta::reshard

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_STATE_GRAPH_H_
