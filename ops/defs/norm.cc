#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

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

constexpr AttrSpec kEpsilon = {"epsilon", ir::Attr::Kind::kFloat};

absl::Status CheckEpsilon(const ir::Attrs& attrs) {
  if (attrs.Float("epsilon") >= 0) return absl::OkStatus();
  return Refuse("epsilon must be 0 or more, not ", attrs.Float("epsilon"));
}

// Of the softmax, or with a second operand of its gradient.
Inferred InferSoftmax(size_t count, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, count, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"}}));
  const TensorType& x = inputs[0];
  REGATTA_RETURN_IF_ERROR(CheckAxis(attrs.Int("axis"), x));
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("g", inputs.back(), x.shape));
  return OneResult(x.dtype, x.shape);
}

template <typename T>
void Softmax(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const AroundAxis dims(result.shape(), attrs.Int("axis"));
  std::vector<double> powers(dims.size);
  dims.ForEachLine([&](int64_t, int64_t first) {
    const T* line = inputs[0].data<T>() + first;
    auto largest = Lowest<double>();
    for (int64_t i = 0; i < dims.size; ++i) {
      largest = Max<double>(largest, line[i * dims.inner]);
    }
    double sum = 0;
    for (int64_t i = 0; i < dims.size; ++i) {
      powers[i] = std::exp(line[i * dims.inner] - largest);
      sum += powers[i];
    }
    for (int64_t i = 0; i < dims.size; ++i) {
      result.data<T>()[first + i * dims.inner] =
          static_cast<T>(powers[i] / sum);
    }
  });
}

void SoftmaxGradient(GradientContext& op) {
  op.Add(0, op.Emit("softmax_grad", {op.output(), op.gradient()}, op.attrs()));
}

OpDef SoftmaxOp() {
  OpDef def{.type = "softmax",
            .summary = "Exponentials that sum to 1 along an axis"};
  def.properties = {.precision = Precision::kFollows,
                    .sensitivity = Sensitivity::kSmooth,
                    .operations = 16};
  def.gradient = SoftmaxGradient;
  def.infer = std::bind_front(InferSoftmax, 1);
  def.signature = WholeAlongAxis;
  def.evaluate = FloatKernel(Softmax<float>, Softmax<double>);
  def.example = [](ExampleSource& source) {
    const Tensor x =
        source.Data({source.FloatType(), source.RandomShape(1, 4)});
    return OpExample{{x}, {{"axis", source.Int(0, x.rank() - 1)}}};
  };
  return def;
}

template <typename T>
void SoftmaxGrad(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const AroundAxis dims(result.shape(), attrs.Int("axis"));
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
  def.infer = std::bind_front(InferSoftmax, 2);
  def.signature = [](const OpView& op) {
    Signature signature = WholeAlongAxis(op);
    signature.linear = {{Reduction::kSum, {1}}};
    return signature;
  };
  def.evaluate = FloatKernel(SoftmaxGrad<float>, SoftmaxGrad<double>);
  def.example = [](ExampleSource& source) {
    const TensorType type{source.FloatType(), source.RandomShape(1, 4)};
    return OpExample{{source.Data(type, 0, 1), source.Data(type)},
                     {{"axis", source.Int(0, type.rank() - 1)}}};
  };
  return def;
}

// Checks x and the attributes, and gives the shape that is normalised.
absl::StatusOr<Shape> NormalisedShape(size_t count, Types inputs,
                                      const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, count, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"begin_axis"}, kEpsilon}));
  REGATTA_RETURN_IF_ERROR(CheckEpsilon(attrs));
  const int64_t begin = attrs.Int("begin_axis");
  REGATTA_RETURN_IF_ERROR(CheckAxis(begin, inputs[0]));
  return Shape(inputs[0].shape.begin() + begin, inputs[0].shape.end());
}

// Of layer_norm, or of its gradient, whose last operand is g and not the bias.
Inferred InferLayerNorm(bool is_gradient, Types inputs,
                        const ir::Attrs& attrs) {
  REGATTA_ASSIGN_OR_RETURN(const Shape row, NormalisedShape(3, inputs, attrs));
  const TensorType& x = inputs[0];
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("the scale", inputs[1], row));
  REGATTA_RETURN_IF_ERROR(is_gradient
                              ? CheckOperandShape("g", inputs[2], x.shape)
                              : CheckOperandShape("the bias", inputs[2], row));
  return OneResult(x.dtype, x.shape);
}

Signature LayerNormSignature(const OpView& op) {
  Signature signature =
      ElementwiseSignature(ShapesOf(op.inputs), op.inputs[0].shape);
  for (int64_t dim = op.attrs.Int("begin_axis"); dim < op.inputs[0].rank();
       ++dim) {
    signature.factors[dim].kind = FactorKind::kWhole;
  }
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
void LayerNorm(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const double epsilon = attrs.Float("epsilon");
  const int64_t size = inputs[1].num_elements();
  const T* scale = inputs[1].data<T>();
  const T* bias = inputs[2].data<T>();
  std::vector<double> unit(size);
  for (int64_t first = 0; first < result.num_elements(); first += size) {
    Normalise(inputs[0].data<T>() + first, epsilon, unit);
    T* y = result.data<T>() + first;
    for (int64_t i = 0; i < size; ++i) {
      y[i] = static_cast<T>(unit[i] * scale[i] + bias[i]);
    }
  }
}

template <typename T>
void LayerNormGrad(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const double epsilon = attrs.Float("epsilon");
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
void LayerNormScaleGrad(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const double epsilon = attrs.Float("epsilon");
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

void LayerNormGradient(GradientContext& op) {
  const Term x = op.input(0);
  const Term g = op.gradient();
  op.Add(0, op.Emit("layer_norm_grad", {x, op.input(1), g}, op.attrs()));
  op.Add(1, op.Emit("layer_norm_scale_grad", {x, g}, op.attrs()));
  op.Add(2, g);
}

OpExample LayerNormExample(ExampleSource& source) {
  const Tensor x = source.Data({source.FloatType(), source.RandomShape(1, 4)});
  const int64_t begin = source.Int(0, x.rank() - 1);
  const TensorType affine{x.dtype(),
                          Shape(x.shape().begin() + begin, x.shape().end())};
  return {{x, source.Data(affine), source.Data(affine)},
          {{"begin_axis", begin}, {"epsilon", source.Pick({1e-5, 0.25})}}};
}

OpExample LayerNormGradExample(bool of_scale, ExampleSource& source) {
  OpExample example = LayerNormExample(source);
  example.attrs.Set("epsilon", source.Pick({1e-2, 0.25}));
  example.inputs.resize(of_scale ? 1 : 2);
  example.inputs.push_back(source.Data(example.inputs[0].type()));
  return example;
}

OpDef LayerNormOp() {
  OpDef def{.type = "layer_norm", .summary = "Normalises the last dimensions"};
  def.properties = {.precision = Precision::kFollows};
  def.gradient = LayerNormGradient;
  def.infer = std::bind_front(InferLayerNorm, false);
  def.signature = LayerNormSignature;
  def.evaluate = FloatKernel(LayerNorm<float>, LayerNorm<double>);
  def.example = LayerNormExample;
  return def;
}

OpDef LayerNormGradOp() {
  OpDef def{.type = "layer_norm_grad", .summary = "Gradient of layer_norm's x"};
  def.infer = std::bind_front(InferLayerNorm, true);
  def.signature = LayerNormSignature;
  def.evaluate = FloatKernel(LayerNormGrad<float>, LayerNormGrad<double>);
  def.example = std::bind_front(LayerNormGradExample, false);
  return def;
}

OpDef LayerNormScaleGradOp() {
  OpDef def{.type = "layer_norm_scale_grad",
            .summary = "Gradient of layer_norm's scale"};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_ASSIGN_OR_RETURN(Shape row, NormalisedShape(2, inputs, attrs));
    REGATTA_RETURN_IF_ERROR(CheckOperandShape("g", inputs[1], inputs[0].shape));
    return OneResult(inputs[0].dtype, std::move(row));
  };
  def.signature = [](const OpView& op) {
    Signature signature = LayerNormSignature(op);
    const int64_t begin = op.attrs.Int("begin_axis");
    for (int64_t dim = 0; dim < begin; ++dim) {
      signature.factors[dim].kind = FactorKind::kSum;
    }
    TensorFactors& result = signature.results[0];
    result.erase(result.begin(), result.begin() + begin);
    return signature;
  };
  def.evaluate =
      FloatKernel(LayerNormScaleGrad<float>, LayerNormScaleGrad<double>);
  def.example = std::bind_front(LayerNormGradExample, true);
  return def;
}

Inferred InferBatchNorm(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 5, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {kEpsilon, Optional("batch_statistics")}));
  REGATTA_RETURN_IF_ERROR(CheckEpsilon(attrs));
  const TensorType& x = inputs[0];
  REGATTA_RETURN_IF_ERROR(CheckAxis(1, x));
  int operand = 1;
  for (const char* name :
       {"the scale", "the bias", "the mean", "the variance"}) {
    REGATTA_RETURN_IF_ERROR(
        CheckOperandShape(name, inputs[operand++], {x.shape[1]}));
  }
  return OneResult(x.dtype, x.shape);
}

template <typename T>
void BatchNorm(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const double epsilon = attrs.Float("epsilon");
  const AroundAxis dims(result.shape(), 1);
  const T* x = inputs[0].data<T>();
  T* next = result.data<T>();
  for (int64_t n = 0; n < dims.outer; ++n) {
    for (int64_t c = 0; c < dims.size; ++c) {
      const double gain =
          inputs[1].data<T>()[c] / std::sqrt(inputs[4].data<T>()[c] + epsilon);
      const double bias = inputs[2].data<T>()[c];
      const double mean = inputs[3].data<T>()[c];
      for (int64_t i = 0; i < dims.inner; ++i) {
        *next++ = static_cast<T>((*x++ - mean) * gain + bias);
      }
    }
  }
}

// Two sums over the activations and one elementwise pass, even where the
// statistics are the batch's own. It keeps nothing large but x.
void BatchNormGradient(GradientContext& op) {
  const Shape& shape = op.input(0).shape();
  Ints axes(shape.size() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  axes[0] = 0;
  Shape channels(shape.size() - 1, 1);
  channels[0] = shape[1];
  const auto spread = [&](Term term) { return ReshapeTerm(term, channels); };

  const Term x = Widened(op.input(0));
  const Term g = Widened(op.gradient());
  const Term mean = spread(Widened(op.input(3)));
  const Term inverse =
      Apply("rsqrt", Widened(op.input(4)) + op.attrs().Float("epsilon"));
  const Term gain = Widened(op.input(1)) * inverse;
  const Term of_bias = ReduceTerm("reduce_sum", g, axes, false);
  const Term of_scale =
      ReduceTerm("reduce_sum", g * (x - mean), axes, false) * inverse;
  op.Add(1, of_scale);
  op.Add(2, of_bias);
  if (!op.attrs().Bool("batch_statistics")) {
    op.Add(0, g * spread(gain));
    op.Add(3, -(of_bias * gain));
    op.Add(4, of_scale * gain * inverse * -0.5);
    return;
  }
  const double share =
      static_cast<double>(shape[1]) / static_cast<double>(NumElements(shape));
  const Term slope = spread(of_scale * inverse * share);
  const Term level = spread(of_bias * share);
  const Term spread_gain = spread(gain);
  // Not `x - mean` again, which would be merged with the first and stored.
  op.Add(0, ((mean - x) * slope + g - level) * spread_gain);
}

OpDef BatchNormOp() {
  OpDef def{.type = "batch_norm",
            .summary = "Normalises channels by given statistics"};
  def.properties = {.precision = Precision::kFollowsFirst,
                    .sensitivity = Sensitivity::kSmooth,
                    .operations = 2};
  def.gradient = BatchNormGradient;
  def.infer = InferBatchNorm;
  def.signature = [](const OpView& op) {
    Signature signature =
        ElementwiseSignature({op.inputs[0].shape}, op.outputs[0].shape);
    signature.operands.resize(op.inputs.size(), {signature.results[0][1]});
    return signature;
  };
  def.evaluate = FloatKernel(BatchNorm<float>, BatchNorm<double>);
  def.example = [](ExampleSource& source) {
    const Tensor x =
        source.Data({source.FloatType(), source.RandomShape(2, 4)});
    const TensorType channels{x.dtype(), {x.shape()[1]}};
    return OpExample{{x, source.Data(channels), source.Data(channels),
                      source.Data(channels), source.Data(channels, 0.25, 4)},
                     {{"epsilon", source.Pick({1e-5, 0.25})}}};
  };
  return def;
}

}  // namespace

// Floats.
//
// softmax(x; axis)
// layer_norm(x, scale, bias; begin_axis, epsilon)
//   Normalises the dimensions from `begin_axis` on. Scale and bias have the
//   shape of those dimensions.
// batch_norm(x, scale, bias, mean, variance; epsilon, [batch_statistics])
//   (x - mean) / sqrt(variance + epsilon) * scale + bias. x is [N, C, ...], of
//   rank 2 or more, and the others are [C]. `batch_statistics` only tells the
//   gradient that the mean and the biased variance are those of x itself.
//
// softmax_grad(y, g; axis)      y * (g - sum(y * g)), where y is the softmax
// layer_norm_grad(x, scale, g; begin_axis, epsilon)       the gradient of x
// layer_norm_scale_grad(x, g; begin_axis, epsilon)
//   g times the normalised x, summed over the dimensions before `begin_axis`.
std::vector<OpDef> NormOps() {
  return {SoftmaxOp(),       SoftmaxGradOp(),        LayerNormOp(),
          LayerNormGradOp(), LayerNormScaleGradOp(), BatchNormOp()};
}

}  // namespace regatta::ops
