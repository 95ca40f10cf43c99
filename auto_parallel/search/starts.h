#ifndef REGATTA_AUTO_PARALLEL_SEARCH_STARTS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_STARTS_H_

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "auto_parallel/cost/terms.h"
#include "auto_parallel/search/bound/frontier.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/mix.h"
#include "auto_parallel/search/recipe.h"
#include "auto_parallel/search/request.h"
#include "auto_parallel/search/trial.h"

namespace regatta::search {

// A bound this close to the best plan is not worth raising.
constexpr double kCloseEnough = 0.998;

// Collects plans by recipe from the frontier's branches, and improves those
// that promise most. All that it finds enters the contest.
class Starts {
 public:
  // With `keeps_recipes`, only a pipeline's cuts and interleaving are improved.
  Starts(const TrainingRequest& request, bool keeps_recipes,
         const Frontier& frontier, Contest& contest, Budget& budget);

  // Tries a branch's recipes, or only a baseline's. Those of Megatron include
  // plain data parallelism.
  void Open(int index, std::optional<Baseline> baseline);

  // Improves the most promising start, or as many as the budget allows. Some
  // branch is open.
  void TakeBest();
  void TakeAll(bool stops_at_a_fit);

  int descents() const { return descents_; }

  // Whether the setting has no better plan than those that were entered.
  bool IsSolved(const Setting& setting) const;

 private:
  struct Start {
    Setting setting;
    std::optional<Recipe> recipe;  // Or else what propagation gives.
    int branch = 0;
    Score score;
    double communication = 0;  // Seconds of the step, for activations.
    bool is_taken = false;
  };
  using Seeds = std::vector<std::pair<std::optional<Recipe>, Picks>>;

  CostTerms TermsOf(const Setting& setting) const;
  void TrySeeds(int branch, Setting setting, Candidates& candidates,
                const Seeds& seeds);
  int BestInterleave(int branch, Setting setting, TermTable& terms,
                     const LayerCosts& layers);
  double Promise(const Score& score) const;
  bool IsWorthTaking(const Start& start, double bound) const;
  void Take(Start& start);
  void ImproveFrom(const Start& start);
  void TryInterleaves(int branch, Setting setting, TermTable& terms,
                      const Bracket& bracket, Cuts cuts);

  const TrainingRequest& request_;
  const SearchOptions& options_;
  const bool keeps_recipes_;
  const Frontier& frontier_;
  Contest& contest_;
  Budget& budget_;

  std::set<std::pair<int, std::optional<Baseline>>> opened_;
  std::vector<Start> starts_;
  std::vector<Setting> solved_;
  int descents_ = 0;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_STARTS_H_
