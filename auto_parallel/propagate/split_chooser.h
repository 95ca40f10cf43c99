#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_SPLIT_CHOOSER_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_SPLIT_CHOOSER_H_

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/factors/choose.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

namespace regatta {

// Adds ChooseSplit's answers to a plan's splits, once for all ops that
// are alike. It returns their indices, and gives no op its split.
class SplitChooser {
 public:
  // `function` and `plan` outlive the chooser.
  SplitChooser(const ir::Function& function, Plan& plan, Conflicts conflicts,
               Partials partials);

  // `known` has the operands' layouts and then the
  // results', of which any may be kNoLayout.
  int Infer(size_t op, const LayoutIds& known);

  // See RefineAssignment. The split is that of an op with one result.
  int Refine(int split, LayoutId wanted);

 private:
  const ir::Function& function_;
  Plan& plan_;
  const Conflicts conflicts_;
  const Partials partials_;
  std::vector<bool> is_plain_scale_;  // For each value; see IsPlainScale.
  // By signature, known layouts, and whether an operand is a plain scale.
  absl::flat_hash_map<std::tuple<int, LayoutIds, bool>, int> inferred_;
  absl::flat_hash_map<std::pair<int, LayoutId>, int> refined_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_SPLIT_CHOOSER_H_
