#include <algorithm>
#include <optional>
#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

// An operand's last two dimensions, after its transposition.
struct Matrix {
  Matrix(const Shape& shape, bool transposed)
      : rows(shape[shape.size() - 2]),
        columns(shape.back()),
        row_step(columns),
        batch(shape.begin(), shape.end() - 2) {
    if (!transposed) return;
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }

  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step = 1;
  Shape batch;
};

Inferred Infer(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, Accepts::kNumbers));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {Optional("transpose_a"), Optional("transpose_b")}));
  const auto refuse = [&](std::string_view reason) {
    return Refuse("cannot multiply ", ShapeToString(inputs[0].shape),
                  attrs.Bool("transpose_a") ? " (transposed)" : "", " by ",
                  ShapeToString(inputs[1].shape),
                  attrs.Bool("transpose_b") ? " (transposed)" : "", ": ",
                  reason);
  };
  if (inputs[0].rank() < 2 || inputs[1].rank() < 2) {
    return refuse("both need two dimensions or more");
  }
  const Matrix a(inputs[0].shape, attrs.Bool("transpose_a"));
  const Matrix b(inputs[1].shape, attrs.Bool("transpose_b"));
  if (a.columns != b.rows) return refuse("the inner sizes differ");
  std::optional<Shape> shape = BroadcastShapes({a.batch, b.batch});
  if (!shape.has_value()) return refuse("the batches do not broadcast");
  shape->insert(shape->end(), {a.rows, b.columns});
  return OneResult(inputs[0].dtype, *std::move(shape));
}

// One row of the result. The inner loop runs along b's memory either way.
template <typename T>
void MultiplyRow(const T* row, const Matrix& a, const T* other, const Matrix& b,
                 std::vector<Wide<T>>& sums) {
  const auto add_product = [&](Wide<T> sum, int64_t k, int64_t in_b) {
    return Add(sum, Multiply(static_cast<Wide<T>>(row[k * a.column_step]),
                             static_cast<Wide<T>>(other[in_b])));
  };
  if (b.column_step == 1) {
    std::ranges::fill(sums, 0);
    for (int64_t k = 0; k < b.rows; ++k) {
      for (int64_t j = 0; j < b.columns; ++j) {
        sums[j] = add_product(sums[j], k, k * b.row_step + j);
      }
    }
    return;
  }
  for (int64_t j = 0; j < b.columns; ++j) {
    Wide<T> sum = 0;
    for (int64_t k = 0; k < b.rows; ++k) {
      sum = add_product(sum, k, j * b.column_step + k);
    }
    sums[j] = sum;
  }
}

// Each element of `batch` is the start of a matrix.
template <typename T>
void MultiplyBatch(const Row& batch, const Matrix& a, const Matrix& b) {
  std::vector<Wide<T>> sums(b.columns);
  for (int64_t index = 0; index < batch.count; ++index) {
    T* result = &batch.At<T>(0, index);
    for (int64_t i = 0; i < a.rows; ++i) {
      MultiplyRow(&batch.At<T>(1, index) + i * a.row_step, a,
                  &batch.At<T>(2, index), b, sums);
      for (Wide<T> sum : sums) *result++ = static_cast<T>(sum);
    }
  }
}

absl::Status Evaluate(const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
  const Matrix a(inputs[0].shape(), attrs.Bool("transpose_a"));
  const Matrix b(inputs[1].shape(), attrs.Bool("transpose_b"));
  Tensor& result = outputs[0];
  if (a.columns == 0 || result.num_elements() == 0) {
    std::fill_n(result.bytes(), result.byte_size(), std::byte{0});
    return absl::OkStatus();
  }
  const auto multiply = VisitDataType(
      result.dtype(), []<typename T>(T) { return &MultiplyBatch<T>; });
  const size_t rank = result.rank();
  ForEachRow(Sizes(result.shape()).first(rank - 2),
             {Broadcast(result, rank), Broadcast(inputs[0], rank),
              Broadcast(inputs[1], rank)},
             [&](const Row& batch) { multiply(batch, a, b); });
  return absl::OkStatus();
}

OpExample Example(ExampleSource& source) {
  const DataType dtype =
      source.OneIn(4) ? source.NumberType() : source.FloatType();
  const Shape batch = source.RandomShape(0, 2, 6);
  const int64_t limit = batch.empty() ? 12 : 7;
  const int64_t inner = source.Size(limit);
  OpExample example;
  for (const bool is_a : {true, false}) {
    const int64_t missing =
        source.OneIn(3) ? source.Int(0, std::ssize(batch)) : 0;
    Shape shape(batch.begin() + missing, batch.end());
    for (int64_t& size : shape) {
      if (source.OneIn(4)) size = 1;
    }
    const bool transposed = source.Bool();
    shape.insert(shape.end(), {source.Size(limit), inner});
    if (is_a == transposed) std::swap(shape[shape.size() - 2], shape.back());
    example.inputs.push_back(source.Data({dtype, shape}));
    example.attrs.Set(is_a ? "transpose_a" : "transpose_b", transposed);
  }
  return example;
}

Term Product(Term a, bool transpose_a, Term b, bool transpose_b) {
  return a.context->Emit(
      "matmul", {a, b},
      {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

// The transposed `a` times `b`, for an operand of this shape. If that is one
// matrix for the whole batch, all rows go into one product.
Term RowProduct(Term a, Term b, const Shape& shape) {
  const bool is_shared = std::all_of(shape.begin(), shape.end() - 2,
                                     [](int64_t size) { return size == 1; });
  if (!is_shared || a.rank() == 2 || a.rank() != b.rank()) {
    return Product(a, true, b, false);
  }
  return a.context->Emit("matmul_weight_grad", {a, b});
}

void MatmulGradient(GradientContext& op) {
  const Term a = op.input(0);
  const Term b = op.input(1);
  const Term g = op.gradient();
  const bool transpose_a = op.attrs().Bool("transpose_a");
  const bool transpose_b = op.attrs().Bool("transpose_b");
  if (op.Needs(0)) {
    op.Add(0, transpose_a ? Product(b, transpose_b, g, true)
                          : Product(g, false, b, !transpose_b));
  }
  if (!op.Needs(1)) return;
  if (transpose_a) {
    op.Add(1, transpose_b ? Product(g, true, a, true)
                          : Product(a, false, g, false));
  } else {
    op.Add(1, transpose_b ? RowProduct(g, a, b.shape())
                          : RowProduct(a, g, b.shape()));
  }
}

Inferred InferMatmulWeightGrad(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  if (a.size() < 2 || a.size() != b.size() ||
      !std::equal(a.begin(), a.end() - 1, b.begin())) {
    return Refuse(ShapeToString(a), " and ", ShapeToString(b),
                  " must have the same rows");
  }
  return OneResult(inputs[0].dtype, {a.back(), b.back()});
}

template <typename T>
void MatmulWeightGrad(const ir::Attrs&, Inputs inputs, Tensor& result) {
  const int64_t height = result.shape()[0];
  const int64_t width = result.shape()[1];
  std::vector<double> sums(width);
  for (int64_t k = 0; k < height; ++k) {
    std::ranges::fill(sums, 0);
    for (int64_t row = 0; row < inputs[0].num_elements() / height; ++row) {
      const double a = inputs[0].data<T>()[row * height + k];
      const T* b = inputs[1].data<T>() + row * width;
      for (int64_t n = 0; n < width; ++n) sums[n] += a * b[n];
    }
    std::ranges::copy(sums, result.data<T>() + k * width);
  }
}

OpDef MatmulWeightGradOp() {
  OpDef def{.type = "matmul_weight_grad",
            .summary = "Gradient of a matrix that a whole batch shares"};
  def.infer = InferMatmulWeightGrad;
  def.signature = [](const OpView& op) {
    Signature signature;
    const Sizes a = op.inputs[0].shape;
    const TensorFactors rows =
        AddFactors(signature, a.first(a.size() - 1), FactorKind::kSum);
    signature.results = {AddFactors(signature, op.outputs[0].shape)};
    for (const DimFactors& columns : signature.results[0]) {
      signature.operands.emplace_back(rows).push_back(columns);
    }
    signature.linear = {{Reduction::kSum, {0}}, {Reduction::kSum, {1}}};
    return signature;
  };
  def.flops = [](const OpView& op) {
    return MultiplyAddFlops(op.inputs[0].num_elements(),
                            op.inputs[1].shape.back());
  };
  def.evaluate = FloatKernel(MatmulWeightGrad<float>, MatmulWeightGrad<double>);
  def.example = [](ExampleSource& source) {
    const TensorType rows{source.FloatType(), source.RandomShape(1, 3, 24)};
    OpExample example;
    for (int operand = 0; operand < 2; ++operand) {
      TensorType type = rows;
      type.shape.push_back(source.Size(7));
      example.inputs.push_back(source.Data(type));
    }
    return example;
  };
  return def;
}

}  // namespace

// matmul(a, b; [transpose_a], [transpose_b])    numbers. Ranks are 2 or more;
//   all but the last two dimensions broadcast.
// matmul_weight_grad(a, b)      floats. [..., K] and [..., N] give [K, N]: one
//   product of the transposed a and b, with all leading dimensions as their
//   rows.
std::vector<OpDef> MatmulOps() {
  OpDef def{.type = "matmul", .summary = "Batched matrix product"};
  def.properties = {.precision = Precision::kHalf,
                    .sensitivity = Sensitivity::kSmooth};
  def.gradient = MatmulGradient;
  def.infer = Infer;
  def.signature = [](const OpView& op) {
    Signature signature = MatmulSignature(
        op.inputs[0].shape, op.inputs[1].shape, op.attrs.Bool("transpose_a"),
        op.attrs.Bool("transpose_b"));
    signature.linear = {{Reduction::kSum, {0}}, {Reduction::kSum, {1}}};
    return signature;
  };
  def.flops = [](const OpView& op) {
    const Matrix a(op.inputs[0].shape, op.attrs.Bool("transpose_a"));
    return MultiplyAddFlops(op.outputs[0].num_elements(), a.columns);
  };
  def.evaluate = Evaluate;
  def.example = Example;
  return {def, MatmulWeightGradOp()};
}

}  // namespace regatta::ops
