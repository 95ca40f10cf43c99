#include "auto_parallel/reshard/reshape.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/reshard/axis_parts.h"
#include "auto_parallel/reshard/planner.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

// The most layouts to reshape in that are tried for the axes of either end.
constexpr size_t kMaxWaypoints = 128;

// Axes are cut into primes unless that would give more parts than this.
constexpr size_t kMaxPrimes = 4;

Ints RunningProducts(const Shape& shape) {
  Ints products = {1};
  for (int64_t size : shape) products.push_back(products.back() * size);
  return products;
}

// The flattened tensor as pieces that end wherever both shapes allow: 6x4 and
// 4x6 give 2, 6, 2, and both can split the first and the last.
DimLayout SharedPieces(const Shape& a, const Shape& b) {
  const Ints cuts_a = RunningProducts(a);
  const Ints cuts_b = RunningProducts(b);
  Ints fixed = cuts_a;
  fixed.insert(fixed.end(), cuts_b.begin(), cuts_b.end());
  std::vector<int64_t> candidates;
  for (int64_t x : cuts_a) {
    for (int64_t y : cuts_b) {
      candidates.insert(candidates.end(), {std::gcd(x, y), std::lcm(x, y)});
    }
  }
  std::ranges::sort(candidates);
  DimLayout pieces;
  int64_t last = 1;
  for (int64_t cut : candidates) {
    const auto nests = [&](int64_t at) {
      return at % cut == 0 || cut % at == 0;
    };
    if (cut > last && cut % last == 0 && std::ranges::all_of(fixed, nests)) {
      pieces.push_back({cut / last});
      last = cut;
    }
  }
  return pieces;
}

Axes PartsToPlace(const Layout& layout) {
  Axes primes;
  for (const AxisPart& part : layout.SplitAxes()) {
    for (const AxisPart& prime : PrimeParts(part)) primes.push_back(prime);
  }
  return primes.size() <= kMaxPrimes ? primes : layout.SplitAxes();
}

// Puts each of `parts` on one of the pieces or, last, on none. Keeps the
// placements that both shapes can have, as layouts of the `old_shape`.
void AddWaypoints(AxisSpan parts, DimLayout& pieces, const Shape& old_shape,
                  const Shape& new_shape, size_t limit,
                  std::vector<Layout>& waypoints) {
  const Layout flat({pieces});
  std::optional<Layout> layout = ReshapeLayout(flat, old_shape);
  if (waypoints.size() >= limit || !layout || !ReshapeLayout(flat, new_shape)) {
    return;
  }
  if (parts.empty()) return waypoints.push_back(*std::move(layout));
  for (Piece& piece : pieces) {
    piece.axes.push_back(parts.front());
    AddWaypoints(parts.subspan(1), pieces, old_shape, new_shape, limit,
                 waypoints);
    piece.axes.pop_back();
  }
  AddWaypoints(parts.subspan(1), pieces, old_shape, new_shape, limit,
               waypoints);
}

// The layouts of the old shape in which to try reshaping.
std::vector<Layout> Waypoints(const Layout& from, const Layout& to,
                              const ProcessMesh& mesh) {
  if (from.shape() == to.shape()) return {from};
  std::vector<Layout> waypoints;
  if (ReshapeLayout(from, to.shape())) waypoints.push_back(from);
  if (std::optional<Layout> last = ReshapeLayout(to, from.shape())) {
    waypoints.push_back(*std::move(last));
  }
  if (!waypoints.empty()) return waypoints;

  DimLayout pieces = SharedPieces(from.shape(), to.shape());
  for (const Layout* end : {&from, &to}) {
    AddWaypoints(PartsToPlace(*end), pieces, from.shape(), to.shape(),
                 waypoints.size() + kMaxWaypoints, waypoints);
  }
  if (!from.is_partial()) return waypoints;
  for (size_t i = 0, count = waypoints.size(); i < count; ++i) {
    Layout partial(waypoints[i].dims(), from.partial(), from.reduction());
    if (partial.Verify(mesh).ok()) waypoints.push_back(std::move(partial));
  }
  return waypoints;
}

}  // namespace

std::optional<Layout> ReshapeLayout(const Layout& layout,
                                    absl::Span<const int64_t> shape) {
  if (std::ranges::equal(layout.shape(), shape)) return layout;
  if (NumElements(layout.shape()) != NumElements(shape)) return std::nullopt;
  DimLayout flat;
  for (const DimLayout& dim : layout.dims()) {
    flat.insert(flat.end(), dim.begin(), dim.end());
  }
  std::optional<std::vector<DimLayout>> dims = CutExactly(flat, shape);
  if (!dims) return std::nullopt;
  return Layout(*std::move(dims), layout.partial(), layout.reduction());
}

absl::StatusOr<ReshapePlan> PlanReshape(const Layout& from, const Layout& to,
                                        const ProcessMesh& mesh,
                                        const ReshardCostModel& model) {
  for (const Layout* end : {&from, &to}) {
    REGATTA_RETURN_IF_ERROR(CheckShape(end->shape()));
    REGATTA_RETURN_IF_ERROR(end->Verify(mesh));
  }
  if (NumElements(from.shape()) != NumElements(to.shape())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot reshape ", ShapeToString(from.shape()), " to ",
        ShapeToString(to.shape()), ": the numbers of elements differ"));
  }
  const int64_t least_peak = std::max(LargestShardBytes(from, model.dtype),
                                      LargestShardBytes(to, model.dtype));
  std::optional<ReshapePlan> best;
  std::pair<int64_t, int64_t> best_score;
  for (Layout& input : Waypoints(from, to, mesh)) {
    std::optional<Layout> output = ReshapeLayout(input, to.shape());
    if (!output ||
        (best && LargestShardBytes(input, model.dtype) > best_score.first)) {
      continue;
    }
    ReshapePlan plan{{}, std::move(input), *std::move(output), {}};
    REGATTA_ASSIGN_OR_RETURN(plan.before,
                             PlanReshard(from, plan.input, mesh, model));
    REGATTA_ASSIGN_OR_RETURN(plan.after,
                             PlanReshard(plan.output, to, mesh, model));
    const std::pair score(
        std::max(least_peak, PeakBytesPerDevice(plan, model.dtype)),
        ReshardCost(plan, model));
    if (!best || score < best_score) {
      best = std::move(plan);
      best_score = score;
    }
  }
  if (!best) return absl::InternalError("found no layout to reshape in");
  return *std::move(best);
}

int64_t CommunicatedBytes(const ReshapePlan& plan, DataType dtype) {
  return CommunicatedBytes(plan.before, dtype) +
         CommunicatedBytes(plan.after, dtype);
}

int64_t PeakBytesPerDevice(const ReshapePlan& plan, DataType dtype) {
  return std::max({PeakBytesPerDevice(plan.before, dtype),
                   LargestShardBytes(plan.input, dtype),
                   PeakBytesPerDevice(plan.after, dtype)});
}

int64_t ReshardCost(const ReshapePlan& plan, const ReshardCostModel& model) {
  return ReshardCost(plan.before, model) + ReshardCost(plan.after, model);
}

}  // namespace regatta
