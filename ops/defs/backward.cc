#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

OpDef StopGradient() {
  OpDef def{.type = "stop_gradient",
            .summary = "The identity, through which no gradient passes"};
  def.properties = {.kind = OpKind::kAlias,
                    .precision = Precision::kFollows,
                    .operations = 0,
                    .is_regular = true,
                    .stops_gradient = true};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kFloats));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.signature = [](const OpView& op) {
    Signature signature =
        ElementwiseSignature({op.inputs[0].shape}, op.outputs[0].shape);
    signature.linear = MovementLinearity(op.inputs[0].dtype, {0});
    return signature;
  };
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    CopyAll(inputs[0], outputs[0]);
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{
        {source.Data({source.FloatType(), source.RandomShape(0, 4)})}};
  };
  return def;
}

template <typename T>
void SoftmaxGrad(Inputs inputs, int64_t axis, Tensor& result) {
  if (result.num_elements() == 0) return;
  const AroundAxis dims(result.shape(), axis);
  const T* y = inputs[0].data<T>();
  const T* g = inputs[1].data<T>();
  dims.ForEachLine([&](int64_t, int64_t first) {
    const int64_t end = first + dims.size * dims.inner;
    double dot = 0;
    for (int64_t at = first; at < end; at += dims.inner) {
      dot += static_cast<double>(y[at]) * g[at];
    }
    for (int64_t at = first; at < end; at += dims.inner) {
      result.data<T>()[at] = static_cast<T>(y[at] * (g[at] - dot));
    }
  });
}

OpDef SoftmaxGradOp() {
  OpDef def{.type = "softmax_grad", .summary = "Gradient of softmax"};
  def.properties = {.operations = 4};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, Accepts::kFloats));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"}}));
    REGATTA_RETURN_IF_ERROR(CheckAxis(attrs.Int("axis"), inputs[0]));
    REGATTA_RETURN_IF_ERROR(CheckOperandShape("g", inputs[1], inputs[0].shape));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.signature = [](const OpView& op) {
    Signature signature = WholeAlongSignature(
        ShapesOf(op.inputs), {op.outputs[0].shape}, {op.attrs.Int("axis")});
    signature.linear = {{Reduction::kSum, {1}}};
    return signature;
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      SoftmaxGrad<T>(inputs, attrs.Int("axis"), outputs[0]);
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const TensorType type{source.FloatType(), source.RandomShape(1, 4)};
    return OpExample{{source.Data(type, 0, 1), source.Data(type)},
                     {{"axis", source.Int(0, type.rank() - 1)}}};
  };
  return def;
}

// The operands are x, the scale unless the gradient is the scale's, and g.
Inferred InferLayerNormGrad(Types inputs, const ir::Attrs& attrs,
                            bool of_scale) {
  REGATTA_RETURN_IF_ERROR(
      CheckOperands(inputs, of_scale ? 2 : 3, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {{"begin_axis"}, {"epsilon", ir::Attr::Kind::kFloat}}));
  const TensorType& x = inputs[0];
  const int64_t begin = attrs.Int("begin_axis");
  REGATTA_RETURN_IF_ERROR(CheckAxis(begin, x));
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("g", inputs.back(), x.shape));
  const Shape normalised(x.shape.begin() + begin, x.shape.end());
  if (of_scale) return OneResult(x.dtype, normalised);
  REGATTA_RETURN_IF_ERROR(
      CheckOperandShape("the scale", inputs[1], normalised));
  return OneResult(x.dtype, x.shape);
}

Signature LayerNormGradSignature(const OpView& op, bool of_scale) {
  Signature signature =
      ElementwiseSignature(ShapesOf(op.inputs), op.inputs[0].shape);
  const int64_t begin = op.attrs.Int("begin_axis");
  for (int64_t dim = 0; dim < op.inputs[0].rank(); ++dim) {
    if (dim >= begin) {
      signature.factors[dim].kind = FactorKind::kWhole;
    } else if (of_scale) {
      signature.factors[dim].kind = FactorKind::kSum;
    }
  }
  TensorFactors& result = signature.results[0];
  if (of_scale) result.erase(result.begin(), result.begin() + begin);
  return signature;
}

// Fills `normalised` from as many elements of x, and returns their gain.
template <typename T>
double Normalise(const T* x, double epsilon, std::vector<double>& normalised) {
  const int64_t size = std::ssize(normalised);
  const double mean = std::accumulate(x, x + size, 0.0) / size;
  double squares = 0;
  for (int64_t i = 0; i < size; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const double gain = 1 / std::sqrt(squares / size + epsilon);
  for (int64_t i = 0; i < size; ++i) normalised[i] = (x[i] - mean) * gain;
  return gain;
}

template <typename T>
void LayerNormGrad(Inputs inputs, double epsilon, Tensor& result) {
  const int64_t size = inputs[1].num_elements();
  const T* scale = inputs[1].data<T>();
  std::vector<double> unit(size);
  for (int64_t first = 0; first < result.num_elements(); first += size) {
    const double gain = Normalise(inputs[0].data<T>() + first, epsilon, unit);
    const T* g = inputs[2].data<T>() + first;
    const auto scaled = [&](int64_t i) { return double{g[i]} * scale[i]; };
    double level = 0;
    double slope = 0;
    for (int64_t i = 0; i < size; ++i) {
      level += scaled(i);
      slope += scaled(i) * unit[i];
    }
    for (int64_t i = 0; i < size; ++i) {
      result.data<T>()[first + i] =
          static_cast<T>((scaled(i) - (level + slope * unit[i]) / size) * gain);
    }
  }
}

template <typename T>
void LayerNormScaleGrad(Inputs inputs, double epsilon, Tensor& result) {
  const int64_t size = result.num_elements();
  std::vector<double> unit(size);
  std::vector<double> sums(size);
  for (int64_t first = 0; first < inputs[0].num_elements(); first += size) {
    Normalise(inputs[0].data<T>() + first, epsilon, unit);
    const T* g = inputs[1].data<T>() + first;
    for (int64_t i = 0; i < size; ++i) sums[i] += g[i] * unit[i];
  }
  std::ranges::copy(sums, result.data<T>());
}

OpDef LayerNormGradOp(const char* type, const char* summary, bool of_scale) {
  OpDef def{.type = type, .summary = summary};
  def.infer = [of_scale](Types inputs, const ir::Attrs& attrs) {
    return InferLayerNormGrad(inputs, attrs, of_scale);
  };
  def.signature = [of_scale](const OpView& op) {
    return LayerNormGradSignature(op, of_scale);
  };
  def.evaluate = [of_scale](const ir::Attrs& attrs, Inputs inputs,
                            Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      (of_scale ? LayerNormScaleGrad<T>
                : LayerNormGrad<T>)(inputs, attrs.Float("epsilon"), outputs[0]);
    });
    return absl::OkStatus();
  };
  def.example = [of_scale](ExampleSource& source) {
    const TensorType x{source.FloatType(), source.RandomShape(1, 4)};
    const int64_t begin = source.Int(0, x.rank() - 1);
    OpExample example{
        {source.Data(x)},
        {{"begin_axis", begin}, {"epsilon", source.Pick({1e-2, 0.25})}}};
    if (!of_scale) {
      example.inputs.push_back(source.Data(
          {x.dtype, Shape(x.shape.begin() + begin, x.shape.end())}));
    }
    example.inputs.push_back(source.Data(x));
    return example;
  };
  return def;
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
void MatmulWeightGrad(Inputs inputs, Tensor& result) {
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
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      MatmulWeightGrad<T>(inputs, outputs[0]);
    });
    return absl::OkStatus();
  };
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

// The ops of a backward pass, on floats. `g` is the gradient of the forward
// op's result, and the attributes are that op's.
//
// stop_gradient(x)              x itself; no gradient passes through it
// softmax_grad(y, g; axis)      y * (g - sum(y * g)), where y is the softmax
// layer_norm_grad(x, scale, g; begin_axis, epsilon)       the gradient of x
// layer_norm_scale_grad(x, g; begin_axis, epsilon)
//   g times the normalised x, summed over the dimensions before `begin_axis`.
// matmul_weight_grad(a, b)      [..., K] and [..., N] give [K, N]: one product
//   of the transposed a and b, with all leading dimensions as their rows.
std::vector<OpDef> BackwardOps() {
  return {
      StopGradient(),
      SoftmaxGradOp(),
      LayerNormGradOp("layer_norm_grad", "Gradient of layer_norm's x", false),
      LayerNormGradOp("layer_norm_scale_grad", "Gradient of layer_norm's scale",
                      true),
      MatmulWeightGradOp(),
  };
}

}  // namespace regatta::ops
