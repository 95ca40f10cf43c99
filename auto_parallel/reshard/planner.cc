#include "auto_parallel/reshard/planner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/reshard/direct_route.h"
#include "auto_parallel/reshard/search.h"
#include "auto_parallel/reshard/space.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

using reshard::Grain;
using reshard::Route;
using reshard::SearchResult;
using reshard::Space;

// The edges that the searches of one redistribution may try between them.
constexpr int64_t kSearchBudget = 14'000;

// With more atoms than this, only a search for a few steps ends in time. So
// coarse atoms then get a small budget, and prime ones none.
constexpr size_t kFewAtoms = 4;
constexpr int64_t kSmallSearchBudget = 5'000;

bool OnlyDropsPartialAxes(const Space& space) {
  return space.from.stacks == space.to.stacks &&
         space.from.partial != space.to.partial &&
         (space.same_reduction || space.to.partial.empty()) &&
         std::ranges::includes(space.from.partial, space.to.partial);
}

std::vector<ReshardStep> Plan(const Layout& from, const Layout& to,
                              const ProcessMesh& mesh,
                              const ReshardCostModel& model) {
  std::vector<ReshardStep> best;
  reshard::Score best_score;
  const auto offer = [&](const Space& space, const Route& route) {
    std::vector<ReshardStep> steps = StepsOf(space, route, from, to, mesh);
    const reshard::Score score{PeakBytesPerDevice(steps, model.dtype),
                               ReshardCost(steps, model)};
    if (score < best_score) {
      best_score = score;
      best = std::move(steps);
    }
  };

  const Space coarse = MakeSpace(from, to, mesh, Grain::kCoarse);
  if (OnlyDropsPartialAxes(coarse)) {
    return StepsOf(coarse, {{StepKind::kAllReduce, coarse.to}}, from, to, mesh);
  }
  int64_t budget =
      coarse.atoms.size() > kFewAtoms ? kSmallSearchBudget : kSearchBudget;
  const SearchResult first = SearchRoute(coarse, model, best_score, budget);
  if (first.route) offer(coarse, *first.route);
  if (first.unbeatable) return best;

  const Space fine = MakeSpace(from, to, mesh, Grain::kPrime);
  if (first.exhaustive && fine.atoms == coarse.atoms) return best;
  offer(fine, DirectRoute(fine));
  if (fine.atoms.size() > kFewAtoms) return best;
  const SearchResult second = SearchRoute(fine, model, best_score, budget);
  if (second.route) offer(fine, *second.route);
  return best;
}

}  // namespace

absl::StatusOr<std::vector<ReshardStep>> PlanReshard(
    const Layout& from, const Layout& to, const ProcessMesh& mesh,
    const ReshardCostModel& model) {
  const Shape shape = from.shape();
  if (shape != to.shape()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot redistribute a tensor of shape ",
                     ShapeToString(shape), " to ", ShapeToString(to.shape())));
  }
  if (model.latency_bytes < 0 || model.latency_bytes > kMaxElements) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the latency must be 0 to 2^48 bytes, not ", model.latency_bytes));
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(shape));
  REGATTA_RETURN_IF_ERROR(from.Verify(mesh));
  if (from == to) return std::vector<ReshardStep>();
  REGATTA_RETURN_IF_ERROR(to.Verify(mesh));
  if (NumElements(shape) == 0) {
    return std::vector<ReshardStep>{{StepKind::kSlice, {}, from, to}};
  }
  return Plan(from, to, mesh, model);
}

}  // namespace regatta
