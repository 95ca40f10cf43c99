#include "auto_parallel/search/descent.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "auto_parallel/search/elimination.h"
#include "auto_parallel/search/layout_problem.h"

namespace regatta::search {
namespace {

constexpr double kMaxReaderEntries = 4e3;
constexpr double kMaxTableEntries = 30e3;
constexpr size_t kBeamWidth = 32;
constexpr size_t kMaxRounds = 3;

// The first descent may overrun the budget, up to this share of it.
constexpr double kOverrun = 1.25;

struct Point {
  Picks picks;
  Score score;  // The step if the stages were even, and the peak.
  double byte_price = 0;
};

class Descent {
 public:
  explicit Descent(Trial& trial)
      : trial_(trial),
        candidates_(trial.terms().candidates()),
        limit_(trial.contest().limit()) {}

  Bracket Run(const Picks& start) {
    Point fast = At(0, start);
    if (Fits(fast) || IsBeaten(fast)) return {fast.picks};

    std::optional<Point> lean = RaisePrice(start, fast);
    if (!lean) return {fast.picks};
    // Where the line between the two is level, any point below it is better.
    for (int i = 0;
         i < 2 && lean->score.seconds > fast.score.seconds && HasBudget();
         ++i) {
      Point between = At((lean->score.seconds - fast.score.seconds) /
                             (fast.score.bytes - lean->score.bytes),
                         lean->picks);
      if (between.picks == lean->picks || between.picks == fast.picks) break;
      (Fits(between) ? *lean : fast) = std::move(between);
    }
    const Bracket bracket{fast.picks, lean->picks, LeanInside(fast, *lean)};
    TryMixes(trial_, bracket, Cuts::kThorough);
    return bracket;
  }

 private:
  bool Fits(const Point& point) const { return point.score.bytes <= limit_; }
  bool IsBeaten(const Point& point) const {
    return point.score.seconds >= trial_.contest().seconds();
  }
  bool HasBudget() const {
    return trial_.budget().Allows(StepWork(candidates_.workload()), kOverrun);
  }

  // Returns whether that gained enough to look at the other axes again.
  bool Step(const AxisPart& axis, double byte_price, Picks& picks) {
    Menu menu(picks);
    for (int node = 0; node < std::ssize(picks.splits); ++node) {
      if (candidates_.IsFixedOp(node)) continue;
      menu.AddSplits(node, candidates_.Moves(node, picks.splits[node], axis));
    }
    menu.AddNeighbourLayouts(candidates_, [](const auto&) { return true; });
    return Choose(menu, byte_price, picks);
  }

  // `picks` are the menu's first options.
  bool Choose(const Menu& menu, double byte_price, Picks& picks) {
    const ChoiceProblem problem =
        Tabulate(trial_.terms(), menu,
                 {trial_.weights(), byte_price > 0, kMaxReaderEntries},
                 trial_.budget())
            .problem;
    Elimination elimination(problem, byte_price);
    const Choices choices =
        elimination.Approximate(kMaxTableEntries, kBeamWidth);
    trial_.budget().Spend(3 * static_cast<double>(problem.sizes.size()));
    trial_.budget().SpendEntries(elimination.entries_summed());

    const double before =
        problem.ScoreOf(Choices(choices.size())).At(byte_price);
    const double after = problem.ScoreOf(choices).At(byte_price);
    if (after < before * (1 - 1e-9)) picks = menu.Pick(choices);
    return after < before * (1 - 2e-4);
  }

  Point At(double byte_price, Picks picks) {
    const Axes& axes = candidates_.axes();
    size_t settled = 0;
    for (size_t step = 0; settled < axes.size() &&
                          step < kMaxRounds * axes.size() && HasBudget();
         ++step) {
      const AxisPart& axis = axes[axes.size() - 1 - step % axes.size()];
      settled = Step(axis, byte_price, picks) ? 1 : settled + 1;
    }
    const LayerCosts layers = trial_.terms().OfLayers(picks);
    const Score score{trial_.EvenSeconds(layers),
                      trial_.Try(Blend(picks), layers, Cuts::kThorough).bytes};
    return {std::move(picks), score, byte_price};
  }

  // The first point that fits. `fast` becomes the last that does not.
  std::optional<Point> RaisePrice(Picks picks, Point& fast) {
    const double unit = fast.score.seconds / fast.score.bytes;
    double share = 0.05;
    for (int round = 0; round < 8 && HasBudget(); ++round, share *= 4) {
      Point point = At(share * unit, std::move(picks));
      picks = point.picks;
      if (Fits(point)) return point;
      fast = std::move(point);
      if (IsBeaten(fast)) break;
    }
    return std::nullopt;
  }

  // Each op is split as in one of the two. The price is high enough for those
  // of `lean` to win unless they cost much more now.
  Picks LeanInside(const Point& fast, const Point& lean) {
    const Folding& folding = candidates_.workload().folding;
    Menu menu(fast.picks);
    for (int node = 0; node < std::ssize(menu.splits); ++node) {
      menu.AddSplits(node, {lean.picks.splits[node]});
    }
    for (int node = 0; node < std::ssize(menu.held); ++node) {
      menu.AddLayouts(node, {lean.picks.held[node]});
    }
    menu.AddNeighbourLayouts(candidates_, [](const auto&) { return true; });
    const ir::Function& function = candidates_.workload().function();
    for (int index = 0; index < std::ssize(folding.layers); ++index) {
      const Folding::Layer& layer = folding.layers[index];
      for (size_t op = layer.begin; op < layer.end; ++op) {
        for (const ir::ValueId value : function.ops[op].inputs) {
          if (folding.value_layers[value] == index) continue;
          menu.held[folding.value_nodes[value]].resize(1);
        }
      }
    }
    Picks picks = fast.picks;
    Choose(menu, 2 * lean.byte_price, picks);
    return picks;
  }

  Trial& trial_;
  Candidates& candidates_;
  const double limit_;
};

}  // namespace

Bracket Descend(Trial& trial, const Picks& start) {
  return Descent(trial).Run(start);
}

double StepWork(const Workload& workload) {
  return 40 * static_cast<double>(workload.folding.first_ops.size());
}

}  // namespace regatta::search
