#include "auto_parallel/factors/choose.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/algorithm/container.h"
#include "auto_parallel/factors/assignment.h"

namespace regatta {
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

// The entry for tensor `index`, which counts the operands and then the results.
const Layout* KnownAt(const KnownLayouts& known, const ChosenSplit& split,
                      size_t index) {
  const bool is_operand = index < split.operands.size();
  const auto side = is_operand ? known.operands : known.results;
  if (!is_operand) index -= split.operands.size();
  return index < side.size() ? side[index] : nullptr;
}

using Cost = std::array<double, 3>;

Cost CostOf(const ChosenSplit& split, const KnownLayouts& known) {
  double moved = 0;
  double left_to_reduce = 0;
  double held = 0;
  size_t index = 0;
  for (const Layout& operand : split.operands) {
    held += ShardElements(operand);
    if (const Layout* given = KnownAt(known, split, index++)) {
      moved += Traffic(*given, operand);
    }
  }
  for (const Layout& result : split.results) {
    held += ShardElements(result);
    if (const Layout* wanted = KnownAt(known, split, index++)) {
      moved += Traffic(result, *wanted);
    } else {
      left_to_reduce += Traffic(result, result.WithoutPartial());
    }
  }
  return {moved + left_to_reduce, moved, held};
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

ChosenSplit SplitOf(const ops::Signature& signature, Assignment assignment,
                    const ChoiceOptions& options) {
  ChosenSplit split{std::move(assignment)};
  for (int i = 0; i < std::ssize(signature.operands); ++i) {
    split.operands.push_back(OperandLayout(signature, split.assignment, i));
  }
  for (int i = 0; i < std::ssize(signature.results); ++i) {
    split.results.push_back(ResultLayout(signature, split.assignment, i));
  }
  for (const Addend& addend : options.addends) {
    Layout& operand = split.operands[addend.operand];
    operand = Layout(operand.dims(), split.results[addend.result].partial());
  }
  return split;
}

bool MayPass(const ChosenSplit& split, const ops::Linearity& linear,
             const ChoiceOptions& options) {
  if (options.partials == Partials::kAlways) return true;
  int64_t growth = 0;
  for (const Layout& result : split.results) {
    growth += NumElements(result.shape());
  }
  for (int i = 0; i < std::ssize(split.operands); ++i) {
    if (absl::c_linear_search(linear.operands, i)) {
      growth -= NumElements(split.operands[i].shape());
    } else if (options.partials == Partials::kExact &&
               options.may_be_infinite[i]) {
      return false;
    }
  }
  return growth <= 0;
}

ChosenSplit AskEngine(const ops::Signature& signature,
                      const KnownLayouts& known, const ChoiceOptions& options) {
  ChosenSplit split =
      SplitOf(signature, InferAssignment(signature, known), options);
  const int linearity = split.assignment.linearity;
  if (linearity < 0 || MayPass(split, signature.linear[linearity], options)) {
    return split;
  }
  return SplitOf(signature, {std::move(split.assignment.factors)}, options);
}

// Whether `split` moves a known layout that another split might keep. A partial
// operand that no split lets pass is reduced by all of them.
bool HasConflict(const ops::Signature& signature, const ChosenSplit& split,
                 const KnownLayouts& known, const ChoiceOptions& options) {
  size_t index = 0;
  for (const Layout& operand : split.operands) {
    const Layout* given = KnownAt(known, split, index++);
    if (given && given->dims() != operand.dims() &&
        Traffic(given->WithoutPartial(), operand) > 0) {
      return true;
    }
  }
  for (const Layout& result : split.results) {
    const Layout* wanted = KnownAt(known, split, index++);
    if (wanted && *wanted != result && Traffic(result, *wanted) > 0) {
      return true;
    }
  }
  return absl::c_any_of(signature.linear, [&](const ops::Linearity& linear) {
    const auto is_reduced = [&](int operand) {
      const Layout* given = KnownAt(known, split, operand);
      return given && Traffic(*given, split.operands[operand]) > 0;
    };
    return absl::c_all_of(linear.operands, is_reduced) &&
           MayPass(split, linear, options);
  });
}

// `assignment`, with each axis of the operands that it does not use yet as a
// minor axis of that dimension's factor. Operands that split one factor over x
// and over y then both move to x*y.
Assignment WithUnusedAxes(const ops::Signature& signature,
                          Assignment assignment,
                          absl::Span<const Layout* const> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    for (int dim = 0; operands[i] && dim < operands[i]->rank(); ++dim) {
      const ops::DimFactors& factors = signature.operands[i][dim];
      if (factors.size() != 1) continue;
      for (const AxisPart& part : AxesOf(operands[i]->dim(dim))) {
        Assignment finer = assignment;
        DimLayout& split = finer.factors[factors[0]];
        split.back().axes.push_back(part);
        const bool leaves_idle =
            DeviceCount(split.back().axes) > split.back().size;
        if (leaves_idle || !IsValid(signature, finer)) continue;
        split = Simplify(split);
        assignment = std::move(finer);
      }
    }
  }
  return assignment;
}

std::vector<Claim> ClaimsOf(absl::Span<const Layout* const> layouts) {
  std::vector<Claim> claims;
  for (size_t tensor = 0; tensor < layouts.size(); ++tensor) {
    const Layout* layout = layouts[tensor];
    if (layout == nullptr) continue;
    for (int dim = 0; dim < layout->rank(); ++dim) {
      claims.insert(claims.end(), AxesOf(layout->dim(dim)).size(),
                    {tensor, dim});
    }
    if (layout->is_partial()) claims.push_back({tensor, layout->rank()});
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

ChosenSplit ChooseSplit(const ops::Signature& signature,
                        const KnownLayouts& known,
                        const ChoiceOptions& options) {
  ChosenSplit best = AskEngine(signature, known, options);
  if (options.conflicts == Conflicts::kLargestWins ||
      !HasConflict(signature, best, known, options)) {
    return best;
  }
  std::vector<const Layout*> all(known.operands.begin(), known.operands.end());
  all.insert(all.end(), known.results.begin(), known.results.end());
  const std::vector<Claim> claims = ClaimsOf(all);
  if (claims.size() > kMaxClaims) return best;

  // Asks again without each subset of the claims.
  Cost least = CostOf(best, known);
  std::vector<Layout> weakened(all.size());
  const auto consider = [&](ChosenSplit split) {
    const Cost cost = CostOf(split, known);
    if (!IsCheaper(cost, least)) return;
    best = std::move(split);
    least = cost;
  };
  for (uint32_t dropped = 0; dropped < 1U << claims.size(); ++dropped) {
    std::vector<const Layout*> fewer = all;
    for (size_t i = 0; i < claims.size(); ++i) {
      if ((dropped >> i & 1) == 0) continue;
      const auto [tensor, dim] = claims[i];
      weakened[tensor] = Without(*fewer[tensor], dim);
      fewer[tensor] = &weakened[tensor];
    }
    const auto operands =
        absl::MakeConstSpan(fewer).first(known.operands.size());
    const auto results = absl::MakeConstSpan(fewer).subspan(operands.size());
    ChosenSplit split = AskEngine(signature, {operands, results}, options);
    Assignment finer = WithUnusedAxes(signature, split.assignment, operands);
    const bool is_finer = finer != split.assignment;
    consider(std::move(split));
    if (is_finer) consider(SplitOf(signature, std::move(finer), options));
  }
  return best;
}

}  // namespace regatta
