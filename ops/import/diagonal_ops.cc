#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

int64_t ReadOffset(PaddleOp& op, std::string_view name) {
  return std::clamp(op.Int(name), -kMaxElements, kMaxElements);
}

// Each row's column on the diagonal `offset`, and each column, which compare to
// a mask of [rows, columns].
std::pair<Value, Value> DiagonalAndColumns(ValueBuilder& builder, int64_t rows,
                                           int64_t columns, int64_t offset) {
  const Value diagonal =
      IntTable(builder, rows, [&](int64_t i) { return i + offset; });
  return {Unsqueeze(diagonal, 1), Iota(builder, columns)};
}

void LowerTriangle(PaddleOp& op) {
  const Value x = op.Input("x");
  const auto [diagonal, columns] = DiagonalAndColumns(
      op.builder(), x.dim(-2), x.dim(-1), ReadOffset(op, "diagonal"));
  const bool lower = op.Bool("lower", op.type() == "tril");
  op.Set(
      Where(lower ? LessEqual(columns, diagonal) : LessEqual(diagonal, columns),
            x, 0));
}

void LowerEye(PaddleOp& op) {
  const int64_t rows = op.Int("num_rows");
  const int64_t given = op.Int("num_columns", -1);
  const auto [diagonal, columns] =
      DiagonalAndColumns(op.builder(), rows, given == -1 ? rows : given, 0);
  op.Set(Cast(Equal(diagonal, columns), op.Type("dtype", DataType::kFloat32)));
}

// All axes but two, and then those two.
Ints WithLast(int64_t rank, int64_t first, int64_t second) {
  Ints order;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != first && axis != second) order.push_back(axis);
  }
  order.insert(order.end(), {first, second});
  return order;
}

// A diagonal of the matrices in the last two dimensions.
Value Diagonal(Value x, int64_t offset) {
  const int64_t width = x.dim(-1);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t size =
      std::max<int64_t>(std::min(x.dim(-2) - row, width - column), 0);
  const int64_t axis = x.rank() - 2;
  return Slice(MergeAxes(x, axis, x.rank()), axis,
               size == 0 ? 0 : row * width + column, size, width + 1);
}

Value ReadDiagonal(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t first = op.Axis("axis1", x.rank(), 0);
  const int64_t second = op.Axis("axis2", x.rank(), 1);
  return Diagonal(Transpose(x, WithLast(x.rank(), first, second)),
                  ReadOffset(op, "offset"));
}

void LowerDiagonal(PaddleOp& op) { op.Set(ReadDiagonal(op)); }

void LowerTrace(PaddleOp& op) {
  const Value diagonal = ReadDiagonal(op);
  const int64_t last = diagonal.rank() - 1;
  op.Set(Squeeze(Sum(diagonal, {last}), last));
}

// Square matrices that have x's last dimension on a diagonal.
Value Embed(Value x, int64_t offset, double elsewhere) {
  const int64_t last = x.rank() - 1;
  const Value by_column = PadAxis(x, last, std::max<int64_t>(offset, 0),
                                  std::max<int64_t>(-offset, 0));
  const int64_t size = by_column.dim(-1);
  const auto [diagonal, columns] =
      DiagonalAndColumns(x.builder(), size, size, offset);
  return Where(Equal(diagonal, columns), Unsqueeze(by_column, last), elsewhere);
}

void LowerDiag(PaddleOp& op) {
  const Value x = AtLeastVector(op.Input("x"));
  const int64_t offset = ReadOffset(op, "offset");
  const double elsewhere = op.Float("padding_value");
  op.RequireRank(x, 1, 2);
  op.Set(x.rank() == 1 ? Embed(x, offset, elsewhere) : Diagonal(x, offset));
}

// Undoes a transpose to `order`.
Value TransposeBack(Value x, const Ints& order) {
  Ints perm = AxisRange(0, std::ssize(order));
  std::ranges::sort(perm, {}, [&](int64_t axis) { return order[axis]; });
  return Transpose(x, perm);
}

void LowerDiagEmbed(PaddleOp& op) {
  const Value x = StopGradient(op.Input("x"));  // Paddle gives it none.
  const Value matrices = Embed(x, ReadOffset(op, "offset"), 0);
  const int64_t rank = matrices.rank();
  const int64_t first = op.Axis("dim1", rank, -2);
  const int64_t second = op.Axis("dim2", rank, -1);
  op.Set(TransposeBack(matrices, WithLast(rank, first, second)));
}

void LowerFillDiagonal(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t first = op.Axis("dim1", x.rank(), 0);
  const Ints order = WithLast(x.rank(), first, op.Axis("dim2", x.rank(), 1));
  const Value matrices = Transpose(x, order);
  const int64_t offset = ReadOffset(op, "offset");
  const int64_t width = matrices.dim(-1);
  const auto [diagonal, columns] =
      DiagonalAndColumns(op.builder(), matrices.dim(-2), width, offset);
  const Value y = StopGradient(op.Input("y"));  // Paddle gives it none.
  const Value values = Reshape(y, Diagonal(matrices, offset).shape());
  const int64_t last = values.rank() - 1;
  const int64_t before = std::clamp<int64_t>(offset, 0, width);
  const Value by_column =
      PadAxis(values, last, before, width - before - values.dim(-1));
  op.Set(TransposeBack(
      Where(Equal(diagonal, columns), Unsqueeze(by_column, last), matrices),
      order));
}

}  // namespace

std::vector<Lowering> DiagonalLowerings() {
  return {
      {"tril,triu(x)", "tril_triu", LowerTriangle},
      {"eye(num_rows num_columns)", "eye", LowerEye},
      {"diagonal(x)", "diagonal(x=Input)", LowerDiagonal},
      {"trace(x)", "trace(x=Input)", LowerTrace},
      {"fill_diagonal_tensor(x y)", "fill_diagonal_tensor", LowerFillDiagonal},
      {"diag(x)", "diag_v2", LowerDiag},
      {"diag_embed(x)", "diag_embed(x=Input)", LowerDiagEmbed},
  };
}

}  // namespace regatta::ops::lowering
