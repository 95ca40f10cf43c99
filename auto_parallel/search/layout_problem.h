#ifndef REGATTA_AUTO_PARALLEL_SEARCH_LAYOUT_PROBLEM_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_LAYOUT_PROBLEM_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/candidates.h"
#include "auto_parallel/search/choice_problem.h"
#include "auto_parallel/search/coefficients.h"
#include "auto_parallel/search/term_table.h"

namespace regatta::search {

// What each node may choose from. The variables of its problem are the op
// nodes, and then the value nodes.
struct Domains {
  // Only what `folded` has. That stays each node's first option.
  explicit Domains(const FoldedPlan& folded);

  void AddSplits(int op_node, const std::vector<int>& more);
  void AddLayouts(int value_node, const std::vector<LayoutId>& more);

  // Lets the values that are `open` be held in any layout that their op may
  // give, reduced or not, or that a reader may want.
  void AddNeighbourLayouts(
      Candidates& candidates,
      absl::FunctionRef<bool(const Folding::ValueGroup&)> open);

  FoldedPlan Pick(const Choices& choices) const;

  std::vector<std::vector<int>> splits;
  std::vector<std::vector<LayoutId>> held;
};

struct Tabulation {
  Coefficients coefficients;

  // Whether large tensors count as memory, to stand for the arena.
  bool counts_transients = false;

  // Readers that want one layout share its redistribution, so they go in one
  // table. Past this size they go in several, which may overstate the cost.
  double max_entries = 0;
};

struct LayoutProblem {
  ChoiceProblem problem;
  bool is_exact = true;
};

LayoutProblem Tabulate(TermTable& terms, const Domains& domains,
                       const Tabulation& how, Budget& budget);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_LAYOUT_PROBLEM_H_
