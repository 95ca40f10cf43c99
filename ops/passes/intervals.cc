#include "ops/passes/intervals.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "framework/base/tensor.h"
#include "ops/defs/queries.h"

namespace regatta::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargestLearned = 256;

// More ops than any mask is made of.
constexpr int kMaxVisits = 128;

Interval Around(std::initializer_list<double> numbers) {
  for (const double number : numbers) {
    if (std::isnan(number)) return {};
  }
  return {std::min(numbers), std::max(numbers)};
}

// Past the ends of its dtype, a float becomes infinite and an integer wraps.
Interval Stored(Interval x, DataType dtype) {
  if (dtype == DataType::kFloat64) return x;
  if (IsFloat(dtype)) {
    const double most =
        IsHalf(dtype) ? LargestHalf(dtype) : std::numeric_limits<float>::max();
    return {x.low < -most ? -kInfinity : x.low,
            x.high > most ? kInfinity : x.high};
  }
  const double count = std::ldexp(1, 8 * static_cast<int>(SizeOf(dtype)));
  if (dtype == DataType::kUInt8) return {0, count};
  const bool fits = -count / 2 < x.low && x.high < count / 2;
  return fits ? Interval{std::floor(x.low), std::ceil(x.high)}
              : Interval{-count / 2, count / 2};
}

Interval IntervalOfConstant(const Tensor& constant,
                            std::optional<DiagonalRange> band) {
  const Shape matrix = MatrixShape(constant.shape());
  if (matrix[0] == 1 || matrix[1] == 1) band.reset();
  const std::vector<double> numbers = constant.ToDoubles();
  Interval found{kInfinity, -kInfinity};
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (band && !band->Has(i % matrix[1] - i / matrix[1] % matrix[0])) continue;
    if (std::isnan(numbers[i])) return {};
    found = {std::min(found.low, numbers[i]), std::max(found.high, numbers[i])};
  }
  return found;
}

class IntervalFinder {
 public:
  IntervalFinder(Definitions& definitions, const std::set<ir::ValueId>& trained)
      : definitions_(definitions), trained_(trained) {}

  Interval Of(ir::ValueId value, std::optional<DiagonalRange> band) {
    const DataType dtype = definitions_.DataTypeOf(value);
    if (const std::optional<double> number = definitions_.ScalarOf(value)) {
      return Around({*number});
    }
    if (dtype == DataType::kBool) return {0, 1};
    const ir::Op* op = definitions_.Find(value);
    if (op == nullptr && IsLearned(value)) {
      return {-kLargestLearned, kLargestLearned};
    }
    const bool is_read = op != nullptr && ++visits_ <= kMaxVisits;
    return Stored(is_read ? OfResult(*op, band) : Interval(), dtype);
  }

 private:
  // In a region, inputs need gradients too.
  bool IsLearned(ir::ValueId value) const {
    return trained_.contains(value) &&
           std::ranges::count(definitions_.function().parameters, value,
                              &ir::Binding::value) > 0;
  }

  Interval OfResult(const ir::Op& op, std::optional<DiagonalRange> band) {
    if (const Tensor* constant = ConstantValue(op)) {
      return IntervalOfConstant(*constant, band);
    }
    const auto in = [&](size_t index) { return Of(op.inputs[index], band); };
    const OpKind kind = KindOf(op);
    if (kind == OpKind::kCast) return in(0);
    if (kind == OpKind::kAlias || kind == OpKind::kView ||
        kind == OpKind::kGather) {
      if (!definitions_.KeepsMatrices(op)) band.reset();
      return in(0);
    }
    const Interval minus = {-1, -1};
    if (op.type == "neg") return in(0) * minus;
    if (op.type == "abs") {
      const Interval x = in(0);
      return {0, std::max(-x.low, x.high)};
    }
    const bool chooses =
        op.type == "select" || op.type == "min" || op.type == "max";
    if (!chooses && op.type != "add" && op.type != "sub" && op.type != "mul") {
      return {};
    }
    const Interval a = in(op.inputs.size() - 2);
    const Interval b = in(op.inputs.size() - 1);
    if (chooses) return Around({a.low, a.high, b.low, b.high});
    if (op.type == "mul") return a * b;
    return a + (op.type == "add" ? b : b * minus);
  }

  Definitions& definitions_;
  const std::set<ir::ValueId>& trained_;
  int visits_ = 0;
};

}  // namespace

Interval operator+(Interval a, Interval b) {
  return Around({a.low + b.low, a.high + b.high});
}

Interval operator*(Interval a, Interval b) {
  return Around(
      {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
}

Interval IntervalOf(ir::ValueId value, std::optional<DiagonalRange> band,
                    Definitions& definitions,
                    const std::set<ir::ValueId>& trained) {
  return IntervalFinder(definitions, trained).Of(value, band);
}

}  // namespace regatta::ops
