#include "auto_parallel/spmd_rules/choose.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/algorithm/container.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/factors/infer.h"

namespace regatta::spmd {
namespace {

// With more claims than this, the engine's first answer stands.
constexpr size_t kMaxClaims = 12;

// A mesh axis on a tensor's dimension, or its partial status if `dim` is its
// rank.
struct Claim {
  size_t tensor;
  int dim;
};

double ShardElements(const Layout& layout) {
  return static_cast<double>(NumElements(layout.shape())) /
         static_cast<double>(DeviceCount(layout.SplitAxes()));
}

// Where an axis cuts a dimension.
struct Cut {
  AxisPart part;
  double blocks_before;  // How many blocks the major factors and axes make.
  int64_t uneven_size;   // Of its piece, if that does not divide; or else 0.

  bool operator==(const Cut&) const = default;
};

std::vector<Cut> CutsOf(const DimLayout& dim) {
  std::vector<Cut> cuts;
  double before_piece = 1;
  for (const Piece& piece : dim) {
    int64_t devices = 1;
    for (const AxisPart& part : piece.axes) {
      const double before = before_piece * static_cast<double>(devices);
      devices *= part.size;
      cuts.push_back(
          {part, before, piece.size % devices == 0 ? 0 : piece.size});
    }
    before_piece *= static_cast<double>(piece.size);
  }
  return cuts;
}

// The elements that a device receives, on average and for even shards.
double Traffic(const Layout& from, const Layout& to) {
  // Each cut that both layouts make leaves a device with what it needs.
  double missed_cuts = static_cast<double>(DeviceCount(from.SplitAxes()));
  for (int dim = 0; dim < from.rank(); ++dim) {
    const std::vector<Cut> wanted = CutsOf(to.dim(dim));
    for (const Cut& cut : CutsOf(from.dim(dim))) {
      if (absl::c_linear_search(wanted, cut)) missed_cuts /= cut.part.size;
    }
  }
  double traffic = ShardElements(to) * (1 - 1 / missed_cuts);
  for (const AxisPart& part : from.partial()) {
    if (absl::c_linear_search(to.partial(), part)) continue;
    // A reduce-scatter is half an all-reduce.
    const int phases = Overlap(part, to.SplitAxes()) ? 1 : 2;
    traffic += phases * ShardElements(from) * (1 - 1.0 / part.size);
  }
  return traffic;
}

using Cost = std::array<double, 3>;

Cost CostOf(const Split& split, Wishes operands, Wishes results) {
  double moved = 0;
  double left_to_reduce = 0;
  double held = 0;
  for (size_t i = 0; i < split.operands.size(); ++i) {
    held += ShardElements(split.operands[i]);
    if (i < operands.size() && operands[i]) {
      moved += Traffic(*operands[i], split.operands[i]);
    }
  }
  for (size_t i = 0; i < split.results.size(); ++i) {
    const Layout& result = split.results[i];
    held += ShardElements(result);
    left_to_reduce += Traffic(result, result.WithoutPartial());
    if (i < results.size() && results[i]) moved += Traffic(result, *results[i]);
  }
  return {moved, left_to_reduce, held};
}

// Rounding must not break a tie.
bool IsCheaper(const Cost& a, const Cost& b) {
  constexpr double kMargin = 1 - 1e-9;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] < b[i] * kMargin) return true;
    if (b[i] < a[i] * kMargin) return false;
  }
  return false;
}

Split AskEngine(const Description& description, Wishes wishes,
                size_t operand_count) {
  std::vector<const Layout*> known;
  for (const std::optional<Layout>& wish : wishes) {
    known.push_back(wish ? &*wish : nullptr);
  }
  const ops::Signature& signature = description.signature;
  const Assignment assignment = InferAssignment(
      signature, {absl::MakeSpan(known).first(operand_count),
                  absl::MakeSpan(known).subspan(operand_count)});
  Split split;
  for (int i = 0; i < std::ssize(signature.operands); ++i) {
    split.operands.push_back(OperandLayout(signature, assignment, i));
  }
  for (int i = 0; i < std::ssize(signature.results); ++i) {
    split.results.push_back(ResultLayout(signature, assignment, i));
  }
  for (const Addend& addend : description.addends) {
    Layout& operand = split.operands[addend.operand];
    operand = Layout(operand.dims(), split.results[addend.result].partial());
  }
  return split;
}

std::vector<Claim> ClaimsOf(Wishes wishes) {
  std::vector<Claim> claims;
  for (size_t tensor = 0; tensor < wishes.size(); ++tensor) {
    const std::optional<Layout>& wish = wishes[tensor];
    if (!wish) continue;
    for (int dim = 0; dim < wish->rank(); ++dim) {
      claims.insert(claims.end(), AxesOf(wish->dim(dim)).size(), {tensor, dim});
    }
    if (wish->is_partial()) claims.push_back({tensor, wish->rank()});
  }
  return claims;
}

// A dimension gives up its axes from the minor one on.
Layout Without(const Layout& layout, int dim) {
  if (dim == layout.rank()) return layout.WithoutPartial();
  std::vector<DimLayout> dims = layout.dims();
  const auto last =
      std::find_if(dims[dim].rbegin(), dims[dim].rend(),
                   [](const Piece& piece) { return !piece.axes.empty(); });
  // Parts of an axis may have joined when an earlier one was given up.
  if (last != dims[dim].rend()) last->axes.pop_back();
  return Layout(std::move(dims), layout.partial(), layout.reduction());
}

}  // namespace

Split ChooseSplit(const Description& description, Wishes operands,
                  Wishes results) {
  std::vector<std::optional<Layout>> all(operands.begin(), operands.end());
  all.insert(all.end(), results.begin(), results.end());
  Split best = AskEngine(description, all, operands.size());
  Cost least = CostOf(best, operands, results);
  const std::vector<Claim> claims = ClaimsOf(all);
  if (least[0] == 0 || claims.size() > kMaxClaims) return best;

  for (uint32_t dropped = 1; dropped < 1U << claims.size(); ++dropped) {
    std::vector<std::optional<Layout>> fewer = all;
    for (size_t i = 0; i < claims.size(); ++i) {
      std::optional<Layout>& wish = fewer[claims[i].tensor];
      if (wish && (dropped >> i & 1) != 0) wish = Without(*wish, claims[i].dim);
    }
    Split split = AskEngine(description, fewer, operands.size());
    const Cost cost = CostOf(split, operands, results);
    if (!IsCheaper(cost, least)) continue;
    best = std::move(split);
    least = cost;
  }
  return best;
}

}  // namespace regatta::spmd
