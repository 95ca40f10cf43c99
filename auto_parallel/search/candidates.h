#ifndef REGATTA_AUTO_PARALLEL_SEARCH_CANDIDATES_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_CANDIDATES_H_

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/workload.h"

namespace regatta::search {

// A folded plan: a split for each op node, and a layout for each value node.
struct FoldedPlan {
  std::vector<int> splits;
  std::vector<LayoutId> held;

  bool operator==(const FoldedPlan&) const = default;
};

// The layers that `is_lean` marks follow `lean`, and the others `fast`.
struct MixedPlan {
  explicit MixedPlan(const FoldedPlan& all) : fast(all), lean(all) {}
  MixedPlan(const FoldedPlan& fast, const FoldedPlan& lean,
            std::vector<bool> is_lean)
      : fast(fast), lean(lean), is_lean(std::move(is_lean)) {}

  const FoldedPlan& Of(int layer) const {
    return layer < std::ssize(is_lean) && is_lean[layer] ? lean : fast;
  }

  const FoldedPlan& fast;
  const FoldedPlan& lean;
  std::vector<bool> is_lean;
};

// Lists and numbers the ways to split a workload's ops on one mesh.
class Candidates {
 public:
  // Pinned values, and ops with regions, stay as they are in `base`.
  Candidates(const Workload& workload, Plan base, Budget& budget);

  // The base is what propagation makes of the pins, if there is any need.
  Candidates(const Workload& workload, const ProcessMesh& mesh, Budget& budget);

  const Workload& workload() const { return workload_; }
  const ProcessMesh& mesh() const { return base_.mesh; }
  const Axes& axes() const { return axes_; }  // Those of over one device.

  const OpSplit& Split(int id) const { return table_.splits[id]; }
  const Layout& LayoutOf(LayoutId id) const { return table_.layouts[id]; }
  int AddSplit(int op_node, Assignment assignment);
  LayoutId AddLayout(const Layout& layout) {
    return table_.layouts.Add(layout);
  }

  bool IsFixedOp(int op_node) const;
  bool IsFixedValue(int value_node) const;

  FoldedPlan FoldedBase();
  Plan Expand(const MixedPlan& mixed_plan) const;

  // The splits that differ from `split` only in what `axis` does. Axes that
  // share a factor keep the mesh's order.
  const std::vector<int>& Moves(int op_node, int split, const AxisPart& axis);

  // Every valid split by whole axes, in every order or only the mesh's.
  const std::vector<int>& EverySplit(int op_node, bool every_order);

  // The same for a value, which may also be partial in any of the given ways.
  std::vector<LayoutId> EveryLayout(ir::ValueId value,
                                    const std::vector<Reduction>& reductions,
                                    bool every_order);

 private:
  // All that an op's candidates depend on.
  struct Form {
    const ops::Signature* signature = nullptr;
    std::vector<Ints> inner_factors;  // Of each factor, if it has several.
    std::vector<int> linearities;
  };

  static void Insert(const Form& form, const Assignment& without,
                     const AxisPart& axis, bool every_order,
                     std::vector<Assignment>& assignments);
  std::vector<Assignment> EveryAssignment(const Form& form, bool every_order);
  std::vector<int> AddDistinct(int op_node,
                               std::vector<Assignment> assignments);
  int FormOf(int op_node);

  const Workload& workload_;
  Budget& budget_;
  const Plan base_;
  Plan table_;
  Axes axes_;

  absl::flat_hash_map<std::tuple<int, LayoutIds, LayoutIds>, int> split_ids_;
  std::vector<int> node_forms_;
  std::vector<Form> forms_;
  absl::flat_hash_map<std::pair<int, std::vector<Ints>>, int> form_ids_;
  absl::node_hash_map<std::tuple<int, int, int>, std::vector<int>> moves_;
  absl::node_hash_map<std::pair<int, bool>, std::vector<int>> every_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_CANDIDATES_H_
