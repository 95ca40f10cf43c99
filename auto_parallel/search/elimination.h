#ifndef REGATTA_AUTO_PARALLEL_SEARCH_ELIMINATION_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_ELIMINATION_H_

#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "auto_parallel/search/choice_problem.h"

namespace regatta::search {

// Variable elimination. The tables that hold a variable are replaced by one
// over its neighbours, which has the least of their sum over its options.
class Elimination {
 public:
  Elimination(const ChoiceProblem& problem, double multiplier);

  // Eliminates variables, cheapest first, while that takes at most
  // `max_entries` sums and they have at most `max_neighbours`. Returns whether
  // none is left.
  bool Run(double max_entries, size_t max_neighbours = SIZE_MAX);

  // Eliminates all that is left, and returns good choices: the best if Run
  // would do, and never worse than the first options. A variable that is too
  // tangled leaves several groups of its tables one by one ("mini-buckets"),
  // which understates the sum. A beam of `width` then makes the groups agree.
  Choices Approximate(double max_entries, size_t width);

  // What is left, in seconds. The other variables have one option.
  ChoiceProblem Remainder() const;

  // The best choices for the eliminated variables, given those of the others.
  Choices Complete(Choices choices) const;

  // Once none is left: visits all the choices whose sum is under `cutoff`,
  // which `visit` may lower. Returns false if `visit` did, to stop.
  bool ForEachUnder(const double& cutoff,
                    absl::FunctionRef<bool(const Choices&)> visit) const;

  int64_t entries_summed() const { return entries_summed_; }

 private:
  struct Index {
    int variable = 0;
    size_t stride = 1;
  };
  struct Term {
    absl::InlinedVector<Index, 4> indices;
    std::vector<double> values;
    bool is_live = true;
  };
  struct Variable {
    int size = 1;
    std::vector<int> terms;  // Once it is eliminated, only those it replaced.
    std::vector<int> replacements;
    absl::flat_hash_set<int> neighbours;
    int64_t weight = 0;  // Grows as the logarithm of the work to eliminate it.
  };
  struct Group {
    std::vector<int> terms;
    std::vector<int> neighbours;  // In increasing order.
  };
  struct Guess {
    double sum = 0;  // No way to complete it has less.
    Choices choices;
  };

  void AddTerm(Term term);
  void Reweigh(int variable, int64_t change);
  void Detach(int variable);
  std::vector<Group> GroupTerms(int variable, double max_entries) const;
  void Eliminate(int variable, double max_entries);
  Term Minimise(int variable, const Group& group);
  static double ValueOf(const Term& term, const Choices& choices);
  std::vector<Guess> Extend(const std::vector<Guess>& beam, int variable,
                            size_t width);
  void ChooseBest(size_t eliminated, Choices& choices) const;
  std::vector<double> SumsFor(int variable, const Choices& choices) const;
  bool Visit(size_t remaining, double sum, const double& cutoff,
             absl::FunctionRef<bool(const Choices&)> visit,
             Choices& choices) const;

  std::vector<Variable> variables_;
  std::vector<Term> terms_;
  std::set<std::pair<int64_t, int>> open_;  // By weight.
  std::vector<int> order_;
  double constant_ = 0;
  double first_options_sum_ = 0;
  int64_t entries_summed_ = 0;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_ELIMINATION_H_
