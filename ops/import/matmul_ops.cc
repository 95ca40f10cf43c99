#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// As in NumPy: a vector is a row on the left and a column on the right.
Value Product(Value x, Value y, bool transpose_x = false,
              bool transpose_y = false) {
  const bool is_row = x.rank() == 1;
  const bool is_column = y.rank() == 1;
  Value product =
      Matmul(is_row ? Unsqueeze(x, 0) : x, is_column ? Unsqueeze(y, 1) : y,
             transpose_x && !is_row, transpose_y && !is_column);
  if (is_row) product = Squeeze(product, product.rank() - 2);
  return is_column ? Squeeze(product, product.rank() - 1) : product;
}

Value Scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value WithBias(PaddleOp& op, Value x) {
  const std::optional<Value> bias = op.OptionalInput("bias");
  return bias ? x + Reshape(*bias, {bias->num_elements()}) : x;
}

void LowerMatmul(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value y = op.Input("y");
  op.Set(Scaled(Product(x, y, op.Bool("transpose_x"), op.Bool("transpose_y")),
                op.Float("alpha", 1)));
}

void LowerLinear(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(WithBias(
      op, Product(x, op.Input("weight"), false, op.Bool("transpose_weight"))));
}

// Paddle 1's product flattens both sides to matrices, but x's rows can stay.
Value FlatProduct(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value y = op.Input("y");
  const int64_t x_rows = op.Size("x_num_col_dims");
  const int64_t y_rows = op.Size("y_num_col_dims");
  const Value matrix = MergeAxes(MergeAxes(y, y_rows, y.rank()), 0, y_rows);
  const Value product = Matmul(MergeAxes(x, x_rows, x.rank()), matrix);
  return op.ok()
             ? SplitAxis(product, x_rows, IntSpan(y.shape()).subspan(y_rows))
             : product;
}

void LowerFlatProduct(PaddleOp& op) { op.Set(FlatProduct(op)); }

void LowerFullyConnected(PaddleOp& op) {
  if (op.Bool("padding_weights")) op.Refuse("padding_weights");
  const Value result = WithBias(op, FlatProduct(op));
  op.Set(op.Choice("activation_type", {"", "relu"}).empty() ? result
                                                            : Relu(result));
}

void LowerAddmm(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value product = Scaled(Matmul(x, op.Input("y")), op.Float("alpha", 1));
  const Value input = op.Input("input");
  const double beta = op.Float("beta", 1);
  op.Set(beta == 0 ? product : product + Scaled(input, beta));
}

Value Dot(Value x, Value y) {
  const Value products = x * y;
  const int64_t last = products.rank() - 1;
  return Squeeze(Sum(products, {last}), last);
}

void LowerDot(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(Dot(x, op.Input("y")));
}

void LowerMultiDot(PaddleOp& op) {
  const Values factors = op.Inputs("x");
  Value product = factors[0];
  for (size_t i = 1; i < factors.size(); ++i)
    product = Product(product, factors[i]);
  op.Set(product);
}

// out[b, k] = x[b] weight[k] y[b]
void LowerBilinear(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value left = Matmul(x, op.Input("weight"));
  op.Set(WithBias(op, Transpose(Dot(left, op.Input("y")), {1, 0})));
}

void LowerKron(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value y = op.Input("y");
  Shape outer;
  Shape inner;
  for (int64_t back = std::max(x.rank(), y.rank()); back > 0; --back) {
    outer.insert(outer.end(), {back <= x.rank() ? x.dim(-back) : 1, 1});
    inner.insert(inner.end(), {1, back <= y.rank() ? y.dim(-back) : 1});
  }
  Value product = Reshape(x, outer) * Reshape(y, inner);
  for (int64_t axis = 0; 2 * axis < std::ssize(outer); ++axis) {
    product = MergeAxes(product, axis, axis + 2);
  }
  op.Set(product);
}

void LowerCross(PaddleOp& op) {
  constexpr int64_t kFirstOfSizeThree = 9;
  const Value x = op.Input("x");
  const Value y = op.Input("y");
  const int64_t axis = op.Int("axis", kFirstOfSizeThree) == kFirstOfSizeThree
                           ? absl::c_find(x.shape(), 3) - x.shape().begin()
                           : op.Axis("axis", x.rank(), 0);
  op.Require(x.dim(axis) == 3, "the vectors must have three elements");
  const auto turn = [&](Value vectors, int64_t by) {
    return Take(vectors, axis, 3, [&](int64_t i) { return (i + by) % 3; });
  };
  const Value plus = turn(x, 1) * turn(y, 2);
  op.Set(plus - turn(x, 2) * turn(y, 1));
}

}  // namespace

std::vector<Lowering> MatmulLowerings() {
  return {
      {"matmul,legacy_matmul,bmm(x y)", "matmul,bmm", LowerMatmul},
      {"", "matmul_v2(transpose_x=trans_x transpose_y=trans_y)", LowerMatmul},
      {"mv(x y)", "mv(y=Vec)", LowerMatmul},
      {"linear_v2(x weight bias)", "linear_v2(x=input)", LowerLinear},
      {"matmul_with_flatten(x y)", "mul", LowerFlatProduct},
      {"fc(x y bias x_num_col_dims=in_num_col_dims)",
       "fc(x=Input y=W x_num_col_dims=in_num_col_dims)", LowerFullyConnected},
      {"addmm,baddbmm(input x y)", "addmm,baddbmm", LowerAddmm},
      {"dot(x y)", "dot", LowerDot},
      {"multi_dot(x)", "multi_dot", LowerMultiDot},
      {"bilinear(x y weight bias)", "bilinear_tensor_product", LowerBilinear},
      {"kron(x y)", "kron", LowerKron},
      {"cross(x y)", "cross(axis=dim)", LowerCross},
  };
}

}  // namespace regatta::ops::lowering
