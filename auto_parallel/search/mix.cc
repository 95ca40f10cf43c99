#include "auto_parallel/search/mix.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace regatta::search {
namespace {

// The arena is known only once a plan has been priced.
constexpr int kAttempts = 3;

// The first layers are lean, so the layouts between layers change only once.
void TryLeanStart(Trial& trial, const Picks& fast, const Picks& lean,
                  Cuts cuts) {
  const double limit = trial.contest().limit();
  const LayerCosts lean_costs = trial.terms().OfLayers(lean);
  const LayerCosts fast_costs = trial.terms().OfLayers(fast);
  const auto mixed = [&](int count) {
    LayerCosts costs = fast_costs;
    std::copy_n(lean_costs.own.begin(), count, costs.own.begin());
    std::copy_n(lean_costs.send.begin(), count, costs.send.begin());
    return costs;
  };
  const int layers = static_cast<int>(lean_costs.own.size());
  int too_few = 0;
  for (int attempt = 0; attempt < kAttempts && too_few < layers; ++attempt) {
    int enough = layers;
    while (enough - too_few > 1) {
      const int count = (too_few + enough) / 2;
      (trial.Estimate(mixed(count)).bytes <= limit ? enough : too_few) = count;
    }
    const Blend blend(fast, lean, std::vector<bool>(enough, true));
    if (trial.Try(blend, mixed(enough), cuts).bytes <= limit) return;
    too_few = enough;
  }
}

// The cuts and any lean layers are chosen together. Each price shows how much
// room each stage has beside its arena.
void TryAnywhere(Trial& trial, const Picks& fast,
                 const std::optional<Picks>& lean, Cuts cuts) {
  const double limit = trial.contest().limit();
  const LayerCosts fast_costs = trial.terms().OfLayers(fast);
  CutProblem problem = trial.ProblemOf(fast_costs);
  LayerCosts lean_costs;
  if (lean) {
    lean_costs = trial.terms().OfLayers(*lean);
    problem.lean = &lean_costs;
  }
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Chunking chunking = CutIntoChunks(problem, cuts, trial.budget());
    if (chunking.score.seconds >= trial.contest().seconds() ||
        (chunking.score.bytes > limit && trial.contest().fits())) {
      return;
    }
    const Score score = trial.Price(
        Blend(fast, lean ? *lean : fast, chunking.is_lean), chunking.ends);
    if (score.bytes <= limit && (attempt > 0 || !lean)) return;
    if (score.bytes > limit && !trial.contest().fits()) problem.stiffness *= 10;
    for (size_t stage = 0; stage < problem.rooms.size(); ++stage) {
      const double room =
          limit - trial.stage_bytes()[stage] + chunking.stage_bytes[stage];
      problem.rooms[stage] =
          attempt == 0 ? room : std::min(room, problem.rooms[stage]);
    }
  }
}

}  // namespace

void TryMixes(Trial& trial, const Bracket& bracket, Cuts cuts) {
  const bool has_choice =
      bracket.lean_inside || trial.setting().pipeline().stages > 1;
  if (has_choice && trial.ChoosesCuts()) {
    TryAnywhere(trial, bracket.fast, bracket.lean_inside, cuts);
  } else if (!bracket.lean) {
    trial.Try(Blend(bracket.fast), trial.terms().OfLayers(bracket.fast), cuts);
  }
  if (bracket.lean) TryLeanStart(trial, bracket.fast, *bracket.lean, cuts);
}

}  // namespace regatta::search
