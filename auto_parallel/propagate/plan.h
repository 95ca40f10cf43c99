#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_PLAN_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_PLAN_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "ir/core/function.h"
#include "ops/defs/signature.h"

namespace regatta {

using LayoutId = int32_t;
using LayoutIds = absl::InlinedVector<LayoutId, 4>;
inline constexpr LayoutId kNoLayout = -1;

// Numbers distinct layouts. References stay valid as more are added.
class LayoutTable {
 public:
  LayoutId Add(const Layout& layout);
  const Layout& operator[](LayoutId id) const { return layouts_[id]; }
  LayoutId size() const { return static_cast<LayoutId>(layouts_.size()); }

 private:
  std::deque<Layout> layouts_;
  absl::flat_hash_map<Layout, LayoutId> ids_;
};

// How one op is split, with the layouts that follow.
struct OpSplit {
  int signature = 0;  // An index into Plan::signatures.
  Assignment assignment;
  LayoutIds operands;
  LayoutIds results;
};

// How a function is split over a mesh. Models repeat their layers, so ops that
// are alike share a signature, and a split if they are split alike; what
// follows from either is worked out once.
struct Plan {
  // A plan that splits nothing.
  Plan(const ir::Function& function, ProcessMesh mesh);

  // Returns the index of a new split of the ops that have `signature`.
  int AddSplit(int signature, Assignment assignment);

  const Layout& LayoutOf(ir::ValueId value) const {
    return layouts[value_layouts[value]];
  }
  const OpSplit& SplitOf(size_t op) const { return splits[op_splits[op]]; }
  const ops::Signature& SignatureOf(size_t op) const {
    return signatures[SplitOf(op).signature];
  }

  // Of the mesh and of all layouts. The same in every process.
  uint32_t Fingerprint() const;

  ProcessMesh mesh;
  LayoutTable layouts;

  // One for each distinct combination of op type, attributes and tensor types.
  std::vector<ops::Signature> signatures;
  std::deque<OpSplit> splits;

  std::vector<int> op_splits;

  // The layout in which each value is held. Where it is not the one that its
  // op gives, or that a reader needs, the value is redistributed.
  std::vector<LayoutId> value_layouts;

  // What the outputs are brought to. If it is empty, they are only reduced.
  LayoutIds output_layouts;

  // By the index of an `if` or a `while`. One that has none runs replicated.
  std::map<size_t, std::vector<Plan>> regions;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_PLAN_H_
