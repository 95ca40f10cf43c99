#include "auto_parallel/search/starts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdlib>

#include "auto_parallel/search/descent.h"
#include "auto_parallel/search/exact.h"
#include "auto_parallel/search/openings.h"
#include "auto_parallel/step/step_plan.h"

namespace regatta::search {
namespace {

// The budget for each descent that is allowed.
constexpr double kWorkForEachDescent = 90e3;

// About the most that a descent gains on a recipe.
constexpr double kHope = 0.1;

// About the share of its communication, or of its stages' unevenness, that it
// may then avoid.
constexpr double kAvoidable = 0.7;

}  // namespace

Starts::Starts(const TrainingRequest& request, bool keeps_recipes,
               const Frontier& frontier, Contest& contest, Budget& budget)
    : request_(request),
      options_(request.options),
      keeps_recipes_(keeps_recipes),
      frontier_(frontier),
      contest_(contest),
      budget_(budget) {}

bool Starts::IsSolved(const Setting& setting) const {
  return std::ranges::count(solved_, setting) > 0;
}

void Starts::Open(int index, std::optional<Baseline> baseline) {
  if (!opened_.emplace(index, baseline).second ||
      (baseline && opened_.contains({index, std::nullopt}))) {
    return;
  }
  const Branch& branch = frontier_.branches()[index];
  const Outline& outline = branch.workload->outline;
  for (const Opening& opening :
       ListOpenings(*branch.workload, options_, branch.staging, baseline)) {
    Candidates candidates(*branch.workload,
                          StageMesh(opening.mesh, opening.stage_axis), budget_);
    Seeds seeds;
    if (outline.is_constrained() && !keeps_recipes_) {
      seeds.emplace_back(std::nullopt, candidates.BasePicks());
    }
    for (const Recipe& recipe : opening.recipes) {
      if (!budget_.Allows(0, 2) && (!seeds.empty() || contest_.best())) break;
      seeds.emplace_back(recipe, FollowRecipe(recipe, candidates));
    }
    Setting setting{branch.workload, opening.mesh, opening.stage_axis};
    const int most_zero =
        request_.zero.value_or(candidates.axes().empty() ? 0 : 3);
    for (setting.zero = request_.zero.value_or(0); setting.zero <= most_zero;
         ++setting.zero) {
      // Of the baselines only Megatron has a pipeline, and it has ZeRO 1.
      if (baseline && !request_.zero && setting.stage_axis >= 0 &&
          setting.zero != std::min(1, most_zero))
        continue;
      TrySeeds(index, setting, candidates, seeds);
    }
  }
}

CostTerms Starts::TermsOf(const Setting& setting) const {
  return {setting.workload->graph, options_.cluster, setting.mesh,
          setting.stage_axis, setting.zero};
}

// The best becomes a start.
void Starts::TrySeeds(int branch, Setting setting, Candidates& candidates,
                      const Seeds& seeds) {
  TermTable terms(candidates, TermsOf(setting), budget_);
  std::optional<Start> best;
  for (const auto& [recipe, picks] : seeds) {
    const LayerCosts layers = terms.OfLayers(picks);
    setting.interleave = BestInterleave(branch, setting, terms, layers);
    Trial trial(setting, terms, contest_, budget_);
    Start start{setting, recipe, branch,
                trial.Try(Blend(picks), layers, Cuts::kQuick)};
    // Better cuts will take away most of what these lose.
    if (!keeps_recipes_ && setting.pipeline().stages > 1) {
      start.score.seconds =
          std::lerp(start.score.seconds, trial.EvenSeconds(layers), kAvoidable);
    }
    for (const Cost& cost : layers.own) {
      start.communication +=
          trial.weights().microbatch *
          (cost.forward_communication + cost.backward_communication);
    }
    if (!best || Promise(start.score) < Promise(best->score)) best = start;
  }
  if (best) starts_.push_back(*std::move(best));
}

int Starts::BestInterleave(int branch, Setting setting, TermTable& terms,
                           const LayerCosts& layers) {
  const std::vector<int>& interleaves =
      frontier_.branches()[branch].staging.interleaves;
  if (interleaves.size() == 1) return interleaves[0];
  std::pair<double, int> best{kNever, interleaves[0]};
  for (size_t i = interleaves.size(); i-- > 0;) {
    setting.interleave = interleaves[i];
    const Trial trial(setting, terms, contest_, budget_);
    const double even = trial.EvenSeconds(layers);
    if (even >= best.first ||
        (best.first < kNever && even > 1.05 * contest_.seconds()))
      continue;
    best = std::min(best, {Promise(trial.Estimate(layers)), interleaves[i]});
  }
  return best.second;
}

// A guess at the step, once the plan has been made to fit.
double Starts::Promise(const Score& score) const {
  const double excess = score.bytes / contest_.limit() - 1;
  return score.seconds * (excess > 0 ? 1.002 + 0.3 * excess : 1);
}

void Starts::TakeBest() {
  Take(*std::ranges::min_element(starts_, {}, [&](const Start& start) {
    return std::pair(keeps_recipes_ && start.score.bytes > contest_.limit(),
                     Promise(start.score));
  }));
}

void Starts::TakeAll(bool stops_at_a_fit) {
  // The most promising take turns with those that communicate enough to gain
  // more.
  std::array<std::vector<Start*>, 2> orders;
  for (Start& start : starts_) {
    for (auto& order : orders) order.push_back(&start);
  }
  for (size_t turn = 0; turn < orders.size(); ++turn) {
    std::ranges::stable_sort(orders[turn], {}, [&](const Start* start) {
      return Promise(start->score) -
             (turn == 0 ? 0 : kAvoidable * start->communication);
    });
  }
  const std::vector<double> bounds = frontier_.BranchBounds();
  for (size_t turn = 0; turn < 2 * starts_.size(); ++turn) {
    Start& start = *orders[turn % 2][turn / 2];
    if (stops_at_a_fit && contest_.fits()) break;
    if (start.is_taken) continue;
    if (turn > 0) {
      if (descents_ * kWorkForEachDescent > budget_.units() ||
          !budget_.Allows(4 * StepWork(*start.setting.workload))) {
        break;
      }
      if (!IsWorthTaking(start, bounds[start.branch])) continue;
    }
    Take(start);
  }
  if (contest_.fits()) return;
  Take(*std::ranges::min_element(
      starts_, {}, [](const Start& start) { return start.score.bytes; }));
}

// A high effort is for proving that no other start does better.
bool Starts::IsWorthTaking(const Start& start, double bound) const {
  const bool is_hopeless =
      start.score.seconds > (1 + kHope * options_.effort) * contest_.seconds();
  const bool is_repeat = std::ranges::any_of(starts_, [&](const Start& other) {
    return other.is_taken && other.branch == start.branch &&
           other.setting.mesh == start.setting.mesh;
  });
  if (is_hopeless) return false;
  if (options_.effort > 1) return bound < contest_.seconds();
  return !is_repeat && bound < kCloseEnough * contest_.seconds();
}

// Where the mesh is free, some layers may do better with more tensor
// parallelism than the start has, to fit, or with less, if it leads.
void Starts::Take(Start& start) {
  if (std::exchange(start.is_taken, true)) return;
  const bool is_free = !options_.mesh && start.recipe && !keeps_recipes_;
  const bool fits = start.score.bytes <= contest_.limit();
  Start finer = start;
  Setting& setting = finer.setting;
  const bool is_cut =
      is_free && CutSpareAxis(fits ? "tp" : "dp", setting.mesh, *finer.recipe);
  if (is_cut) setting.stage_axis = setting.mesh.FindAxis("pp").value_or(-1);
  if (!fits) return ImproveFrom(finer);
  ImproveFrom(start);
  const Setting& best = contest_.best()->setting;
  if (is_cut && best.workload == start.setting.workload &&
      best.mesh == start.setting.mesh &&
      budget_.Allows(4 * StepWork(*best.workload))) {
    ImproveFrom(finer);
  }
}

void Starts::ImproveFrom(const Start& start) {
  ++descents_;
  const Setting& setting = start.setting;
  if (keeps_recipes_ && setting.pipeline().stages == 1) return;
  Candidates candidates(*setting.workload,
                        StageMesh(setting.mesh, setting.stage_axis), budget_);
  TermTable terms(candidates, TermsOf(setting), budget_);
  Trial trial(setting, terms, contest_, budget_);
  Bracket bracket{start.recipe ? FollowRecipe(*start.recipe, candidates)
                               : candidates.BasePicks()};
  if (!keeps_recipes_) {
    if (SolveExactly(trial, bracket.fast, options_.effort)) {
      solved_.push_back(setting);
      return;
    }
    if (frontier_.Lowest() >= kCloseEnough * contest_.seconds() &&
        contest_.fits())
      return;
    bracket = Descend(trial, bracket.fast);
  }
  if (setting.pipeline().stages == 1) return;
  TryInterleaves(start.branch, setting, terms, bracket, Cuts::kThorough);
  // Longer annealing is for the best plan, and then wherever it could beat
  // that.
  Setting last = setting;
  last.interleave = contest_.best()->setting.interleave;
  if (last != contest_.best()->setting) return;
  Trial final_trial(last, terms, contest_, budget_);
  TryMixes(final_trial, bracket, Cuts::kFinal);
  TryInterleaves(start.branch, last, terms, bracket, Cuts::kFinal);
}

// How evenly the layers can be cut differs from one to the next.
void Starts::TryInterleaves(int branch, Setting setting, TermTable& terms,
                            const Bracket& bracket, Cuts cuts) {
  const int reach = cuts == Cuts::kFinal ? 2 : 4;
  const double unevenness = cuts == Cuts::kFinal ? 1.004 : 1;
  const LayerCosts layers = terms.OfLayers(bracket.fast);
  const int first = setting.interleave;
  for (const int interleave :
       frontier_.branches()[branch].staging.interleaves) {
    if (interleave == first || std::abs(interleave - first) > reach ||
        !budget_.Allows(0))
      continue;
    setting.interleave = interleave;
    Trial trial(setting, terms, contest_, budget_);
    if (unevenness * trial.EvenSeconds(layers) < contest_.seconds()) {
      TryMixes(trial, bracket, cuts);
    }
  }
}

}  // namespace regatta::search
