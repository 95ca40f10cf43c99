#include "auto_parallel/search/bound/dual_search.h"

#include <algorithm>
#include <cstddef>

namespace regatta::search {
namespace {

// Each sample takes a pass over the function.
constexpr size_t kMaxSamples = 8;

// The first multiplier above 0, which is near the maximum for most models.
constexpr double kFirstMultiplier = 0.12;

// The ratio by which the search moves on while the maximum is not enclosed.
constexpr double kGrowth = 2.5;

// An interval beside the best sample is probed at 1/n of its width from that,
// and the likely gain there is 1/n of the most that concavity allows.
constexpr double kInnerParts = 3;

// The same two divisors, where the best sample is at 0.
constexpr double kEdgeParts = 4;
constexpr double kEdgeGainParts = 2;

}  // namespace

std::optional<double> NextMultiplier(std::vector<DualSample> samples,
                                     double tolerance) {
  if (samples.size() >= kMaxSamples) return std::nullopt;
  std::ranges::sort(samples, {}, &DualSample::multiplier);
  const auto best = std::ranges::max_element(samples, {}, &DualSample::value);
  const double at = best->multiplier;
  if (best + 1 == samples.end()) {
    return at == 0 ? kFirstMultiplier : at * kGrowth;
  }
  // A secant, extended past its two samples, lies above a concave function.
  const double right = best[1].multiplier - at;
  const double enough = tolerance * best->value;
  if (best == samples.begin()) {
    if (at > 0) return samples.size() == 2 ? at / kGrowth : 0;
    if (samples.size() == 2) return right / kEdgeParts;
    const double slope = (best[1].value - best[2].value) /
                         (best[2].multiplier - best[1].multiplier);
    const double gain = best[1].value + slope * right - best->value;
    if (gain / kEdgeGainParts < enough) return std::nullopt;
    return right / kEdgeParts;
  }
  const double left = at - best[-1].multiplier;
  const double right_gain = (best->value - best[-1].value) / left * right;
  const double left_gain = (best->value - best[1].value) / right * left;
  if (std::max(left_gain, right_gain) / kInnerParts < enough) {
    return std::nullopt;
  }
  return right_gain > left_gain ? at + right / kInnerParts
                                : at - left / kInnerParts;
}

}  // namespace regatta::search
