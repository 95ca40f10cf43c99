#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_SPLIT_CHOOSER_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_SPLIT_CHOOSER_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

namespace regatta {

// Adds the factor engine's answers to a plan's splits, once for all ops that
// are alike. It returns their indices, and gives no op its split.
class SplitChooser {
 public:
  // Where a partial operand passes through a linear op. Putting off a reduction
  // pays only if there is then no more to reduce, so it never grows.
  enum class Partials : uint8_t {
    // Not beside other float operands: parts of 3 and 0, each multiplied by an
    // infinity, would sum to NaN.
    kExact,
    // For gradients, where an infinity is no more use than a NaN.
    kAlsoThroughProducts,
  };

  // `function` and `plan` outlive the chooser.
  SplitChooser(const ir::Function& function, Plan& plan, Partials partials)
      : function_(function), plan_(plan), partials_(partials) {}

  // See InferAssignment. `known` has the operands' layouts and then the
  // results', of which any may be kNoLayout.
  int Infer(size_t op, const LayoutIds& known);

  // See RefineAssignment. The split is that of an op with one result.
  int Refine(int split, LayoutId wanted);

 private:
  bool StaysPartial(const ir::Op& op, const ops::Linearity& linear) const;

  const ir::Function& function_;
  Plan& plan_;
  const Partials partials_;
  absl::flat_hash_map<std::pair<int, LayoutIds>, int> inferred_;
  absl::flat_hash_map<std::pair<int, LayoutId>, int> refined_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_SPLIT_CHOOSER_H_
