#include "runtime/step/compare.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "framework/base/half.h"

namespace regatta {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Outliers are at most this share of the values that are not 0, and this many
// times all the smaller values.
constexpr double kOutlierShare = 0.25;
constexpr double kOutlierGap = 64;

// A mask may cover any share. It has one sign, and is at least this large.
constexpr double kLeastMask = 8192;
constexpr double kMaskGap = 8;

// Some of the expected values.
struct Group {
  void Add(const Group& other) {
    error = std::max(error, other.error);
    least = std::min(least, other.least);
    largest = std::max(largest, other.largest);
    positive += other.positive;
    negative += other.negative;
  }
  double count() const { return static_cast<double>(positive + negative); }

  double error = 0;
  double least = kInfinity;
  double largest = 0;
  int64_t positive = 0;
  int64_t negative = 0;
};

template <typename T>
double ErrorOf(T actual, T expected) {
  const auto got = static_cast<double>(actual);
  const auto want = static_cast<double>(expected);
  if (actual == expected || (std::isnan(got) && std::isnan(want))) return 0;
  if (std::isnan(got - want)) return kInfinity;
  // Large integers can differ and yet round to one double.
  return got == want ? 1 : std::abs(got - want);
}

// A group for each power of two. The first has all below 2, and all that is not
// finite.
template <typename T>
std::vector<Group> GroupByExponent(const T* actual, const T* expected,
                                   int64_t count) {
  std::vector<Group> groups(1);
  for (int64_t i = 0; i < count; ++i) {
    auto want = static_cast<double>(expected[i]);
    if (!std::isfinite(want)) want = 0;
    const double size = std::abs(want);
    const size_t exponent = size < 2 ? 0 : std::ilogb(size);
    if (exponent >= groups.size()) groups.resize(exponent + 1);
    groups[exponent].Add({ErrorOf(actual[i], expected[i]), size, size,
                          want > 0 ? 1 : 0, want < 0 ? 1 : 0});
  }
  return groups;
}

// Joins the groups, but for those that stand apart. The largest come first.
std::vector<Group> Join(const std::vector<Group>& by_exponent) {
  Group all;
  for (const Group& group : by_exponent) all.Add(group);
  std::vector<Group> joined = {by_exponent.back()};
  for (auto next = by_exponent.rbegin() + 1; next != by_exponent.rend();
       ++next) {
    if (next->least == kInfinity) continue;
    const Group& above = joined.back();
    // Values below 1 may be a softmax's tail or rounding noise, which have no
    // scale of their own.
    const double gap = above.least / std::max(next->largest, 1.0);
    const bool is_mask = gap >= kMaskGap && above.least >= kLeastMask &&
                         (above.positive == 0 || above.negative == 0);
    const bool are_outliers =
        gap >= kOutlierGap && above.count() <= kOutlierShare * all.count();
    if (is_mask || are_outliers) joined.push_back({.largest = 1});
    joined.back().Add(*next);
  }
  return joined;
}

}  // namespace

Difference Compare(const Tensor& actual, const Tensor& expected) {
  if (actual.type() == expected.type() && IsHalf(expected.dtype())) {
    const TensorType wide{DataType::kFloat32, expected.shape()};
    return Compare(Tensor::FromDoubles(wide, actual.ToDoubles()),
                   Tensor::FromDoubles(wide, expected.ToDoubles()));
  }
  const bool must_be_exact = !IsFloat(expected.dtype());
  if (actual.type() != expected.type() || !IsComputable(expected.dtype())) {
    return {actual == expected ? 0 : kInfinity, 0, must_be_exact};
  }
  std::vector<Group> groups;
  VisitDataType(expected.dtype(), [&]<typename T>(T) {
    groups = Join(GroupByExponent(actual.data<T>(), expected.data<T>(),
                                  expected.num_elements()));
  });
  const Group& worst =
      *std::ranges::max_element(groups, {}, [&](const Group& group) {
        return group.error / (must_be_exact ? 1 : std::max(group.largest, 1.0));
      });
  return {worst.error, worst.largest, must_be_exact};
}

}  // namespace regatta
