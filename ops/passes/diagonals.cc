#include "ops/passes/diagonals.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <utility>

#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/tensor.h"
#include "ops/defs/queries.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

using Operands = absl::Span<const Diagonals* const>;

// More ops than any mask is made of.
constexpr int kMaxDepth = 64;

// Sums of whole numbers below this are exact in float32.
constexpr double kLargestIndex = 1 << 22;

bool HoldsIndices(DataType dtype) {
  return dtype == DataType::kInt32 || dtype == DataType::kInt64 ||
         dtype == DataType::kFloat32 || dtype == DataType::kFloat64;
}

// Whether arithmetic on all its elements is exact.
bool AreIndices(const Diagonals& x) {
  const double span = std::abs(x.slope) * std::ssize(x.numbers);
  return std::ranges::all_of(x.numbers, [&](std::optional<double> number) {
    return number && *number == std::floor(*number) &&
           std::abs(*number) + span < kLargestIndex;
  });
}

// A constant that has one row or one column, and counts along it.
Diagonals OfLine(absl::Span<const double> numbers, bool is_row, int64_t rows,
                 int64_t columns) {
  Diagonals result(rows, columns);
  const size_t size = is_row ? columns : rows;
  const double step = numbers[1] - numbers[0];
  if (step != std::floor(step) || std::abs(step) > kLargestIndex) return result;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != numbers[0] + step * (i % size)) return result;
  }
  result.slope = static_cast<int64_t>(step);
  for (int64_t d = result.range.first; d <= result.range.last; ++d) {
    result.At(d) = numbers[0] + (is_row ? step * d : 0);
  }
  return AreIndices(result) ? result : Diagonals(rows, columns);
}

Diagonals OfConstant(const Tensor& constant, int64_t rows, int64_t columns) {
  Diagonals result(rows, columns);
  const std::vector<double> numbers = constant.ToDoubles();
  if (numbers.empty() || std::ranges::any_of(numbers, [&](double number) {
        return IsTooLong(constant.dtype(), number);
      })) {
    return result;
  }
  const Shape matrix = MatrixShape(constant.shape());
  if (std::ranges::count(numbers, numbers[0]) == std::ssize(numbers)) {
    std::ranges::fill(result.numbers, numbers[0]);
  } else if (matrix == Shape{rows, columns}) {
    std::vector<bool> varies(result.numbers.size());
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      const int64_t index = i % columns - i / columns % rows + rows - 1;
      std::optional<double>& number = result.numbers[index];
      if (number && *number != numbers[i]) varies[index] = true;
      number = numbers[i];
    }
    for (size_t i = 0; i < varies.size(); ++i) {
      if (varies[i]) result.numbers[i].reset();
    }
  } else if (matrix != Shape{1, 1} && HoldsIndices(constant.dtype())) {
    return OfLine(numbers, matrix[0] == 1, rows, columns);
  }
  return result;
}

// The slope of the result, if the op's meaning carries over to the diagonals.
std::optional<int64_t> SlopeOf(const ir::Op& op, Operands in, DataType dtype) {
  if (std::ranges::all_of(in, [](auto* x) { return x->slope == 0; })) return 0;
  if (!std::ranges::all_of(in, [](auto* x) { return AreIndices(*x); })) {
    return std::nullopt;
  }
  if (op.type == "cast" && HoldsIndices(dtype)) return in[0]->slope;
  if (op.type == "add") return in[0]->slope + in[1]->slope;
  if (op.type == "sub") return in[0]->slope - in[1]->slope;
  const bool compares =
      op.type == "less" || op.type == "less_equal" || op.type == "equal";
  if (compares && in[0]->slope == in[1]->slope) return 0;
  return std::nullopt;
}

// The result on a diagonal where not every operand is known. A mask is taken to
// be finite where it is multiplied by zero.
std::optional<double> Absorbed(const ir::Op& op, Operands in, size_t index) {
  const auto at = [&](size_t operand) {
    return in[operand]->slope == 0 ? in[operand]->numbers[index] : std::nullopt;
  };
  if (op.type == "select") {
    if (at(0)) return at(*at(0) != 0 ? 1 : 2);
    return at(1) == at(2) ? at(1) : std::nullopt;
  }
  if (op.type == "and" || op.type == "mul") {
    if (at(0) == 0 || at(1) == 0) return 0;
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> Diagonals::NumberOn(DiagonalRange some) const {
  for (int64_t d = some.first; d <= some.last; ++d) {
    if (slope != 0 || At(d) != At(some.first)) return std::nullopt;
  }
  return At(some.first);
}

const Diagonals& DiagonalFinder::Of(ir::ValueId value, int64_t rows,
                                    int64_t columns) {
  const std::tuple key(value, rows, columns);
  if (const auto found = found_.find(key); found != found_.end()) {
    return found->second;
  }
  const ir::Op* op = definitions_.Find(value);
  ++depth_;
  Diagonals result = op == nullptr || depth_ > kMaxDepth
                         ? Diagonals(rows, columns)
                         : Compute(*op, rows, columns);
  --depth_;
  return found_.emplace(key, std::move(result)).first->second;
}

Diagonals DiagonalFinder::Compute(const ir::Op& op, int64_t rows,
                                  int64_t columns) {
  if (const Tensor* constant = ConstantValue(op)) {
    return OfConstant(*constant, rows, columns);
  }
  const OpKind kind = KindOf(op);
  if (kind == OpKind::kElementwise || kind == OpKind::kCast) {
    return OfElementwise(op, rows, columns);
  }
  if (op.type == "slice") return OfSlice(op, rows, columns);
  if (op.type == "transpose") return OfTranspose(op, rows, columns);
  if (definitions_.KeepsMatrices(op)) return Of(op.inputs[0], rows, columns);
  // Such as the mask of rows without padding, in another shape.
  Diagonals result(rows, columns);
  std::ranges::fill(result.numbers, definitions_.ScalarOf(op.outputs[0]));
  return result;
}

Diagonals DiagonalFinder::OfSlice(const ir::Op& op, int64_t rows,
                                  int64_t columns) {
  Diagonals result(rows, columns);
  const Shape whole = definitions_.ShapeOf(op.inputs[0]);
  const Shape matrix = MatrixShape(whole);
  if (whole.size() < 2 || matrix[0] + matrix[1] > kLargestIndex ||
      MatrixShape(op.attrs.IntList("sizes")) != Shape{rows, columns} ||
      MatrixShape(op.attrs.IntList("steps")) != Shape{1, 1}) {
    return result;
  }
  const Shape start = MatrixShape(op.attrs.IntList("starts"));
  const Diagonals& source = Of(op.inputs[0], matrix[0], matrix[1]);
  if (source.slope != 0) return result;
  for (int64_t d = result.range.first; d <= result.range.last; ++d) {
    result.At(d) = source.At(d + start[1] - start[0]);
  }
  return result;
}

Diagonals DiagonalFinder::OfTranspose(const ir::Op& op, int64_t rows,
                                      int64_t columns) {
  Diagonals result(rows, columns);
  const Ints& perm = op.attrs.IntList("perm");
  const int64_t last = std::ssize(perm) - 1;
  if (last < 1 || MatrixShape(perm) != Shape{last, last - 1}) return result;
  const Diagonals& source = Of(op.inputs[0], columns, rows);
  if (source.slope == 0) {
    result.numbers.assign(source.numbers.rbegin(), source.numbers.rend());
  }
  return result;
}

Diagonals DiagonalFinder::OfElementwise(const ir::Op& op, int64_t rows,
                                        int64_t columns) {
  Diagonals result(rows, columns);
  const int64_t count = std::ssize(result.numbers);
  const DataType dtype = definitions_.DataTypeOf(op.outputs[0]);
  std::vector<const Diagonals*> in;
  std::vector<Tensor> lines;
  for (const ir::ValueId input : op.inputs) {
    in.push_back(&Of(input, rows, columns));
    std::vector<double> line;
    // Unlike zero, one is safe to divide by.
    for (const auto& number : in.back()->numbers) {
      line.push_back(number.value_or(1));
    }
    lines.push_back(
        Tensor::FromDoubles({definitions_.DataTypeOf(input), {count}}, line));
  }
  const std::optional<int64_t> slope = SlopeOf(op, in, dtype);
  const auto computed = EvaluateOp(op.type, lines, op.attrs);
  const bool is_computed = slope && computed.ok();
  const std::vector<double> numbers =
      is_computed ? (*computed)[0].ToDoubles() : std::vector<double>();
  result.slope = is_computed ? *slope : 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto is_known = [&](auto* x) { return x->numbers[i].has_value(); };
    if (is_computed && std::ranges::all_of(in, is_known)) {
      if (!IsTooLong(dtype, numbers[i])) result.numbers[i] = numbers[i];
    } else if (op.type == "or" && dtype == DataType::kBool) {
      if (in[0]->numbers[i] == 1 || in[1]->numbers[i] == 1) {
        result.numbers[i] = 1;
      }
    } else {
      result.numbers[i] = Absorbed(op, in, i);
    }
  }
  return result;
}

}  // namespace regatta::ops
