#include <algorithm>
#include <cmath>
#include <numeric>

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

template <typename T>
void Softmax(const Tensor& x, int64_t axis, Tensor& result) {
  if (x.num_elements() == 0) return;
  const AroundAxis dims(x.shape(), axis);
  std::vector<double> powers(dims.size);
  dims.ForEachLine([&](int64_t, int64_t first) {
    const T* line = x.data<T>() + first;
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
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kFloats));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"}}));
    REGATTA_RETURN_IF_ERROR(CheckAxis(attrs.Int("axis"), inputs[0]));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.signature = [](const OpView& op) {
    return WholeAlongSignature({op.inputs[0].shape}, {op.outputs[0].shape},
                               {op.attrs.Int("axis")});
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      Softmax<T>(inputs[0], attrs.Int("axis"), outputs[0]);
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const Tensor x =
        source.Data({source.FloatType(), source.RandomShape(1, 4)});
    return OpExample{{x}, {{"axis", source.Int(0, x.rank() - 1)}}};
  };
  return def;
}

Inferred InferLayerNorm(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 3, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"begin_axis"}, kEpsilon}));
  REGATTA_RETURN_IF_ERROR(CheckEpsilon(attrs));
  const TensorType& x = inputs[0];
  const int64_t begin = attrs.Int("begin_axis");
  REGATTA_RETURN_IF_ERROR(CheckAxis(begin, x));
  const Shape normalised(x.shape.begin() + begin, x.shape.end());
  REGATTA_RETURN_IF_ERROR(
      CheckOperandShape("the scale", inputs[1], normalised));
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("the bias", inputs[2], normalised));
  return OneResult(x.dtype, x.shape);
}

template <typename T>
void LayerNorm(Inputs inputs, double epsilon, Tensor& result) {
  const int64_t size = inputs[1].num_elements();
  const int64_t total = result.num_elements();
  const T* scale = inputs[1].data<T>();
  const T* bias = inputs[2].data<T>();
  for (int64_t first = 0; first < total; first += size) {
    const T* x = inputs[0].data<T>() + first;
    const double mean = std::accumulate(x, x + size, 0.0) / size;
    double squares = 0;
    for (int64_t i = 0; i < size; ++i) squares += (x[i] - mean) * (x[i] - mean);
    const double gain = 1 / std::sqrt(squares / size + epsilon);
    for (int64_t i = 0; i < size; ++i) {
      result.data<T>()[first + i] =
          static_cast<T>((x[i] - mean) * gain * scale[i] + bias[i]);
    }
  }
}

void LayerNormGradient(GradientContext& op) {
  const Term x = op.input(0);
  const Term g = op.gradient();
  op.Add(0, op.Emit("layer_norm_grad", {x, op.input(1), g}, op.attrs()));
  op.Add(1, op.Emit("layer_norm_scale_grad", {x, g}, op.attrs()));
  op.Add(2, g);
}

OpDef LayerNormOp() {
  OpDef def{.type = "layer_norm", .summary = "Normalises the last dimensions"};
  def.properties = {.precision = Precision::kFollows};
  def.gradient = LayerNormGradient;
  def.infer = InferLayerNorm;
  def.signature = [](const OpView& op) {
    Signature signature =
        ElementwiseSignature(ShapesOf(op.inputs), op.outputs[0].shape);
    for (int64_t dim = op.attrs.Int("begin_axis"); dim < op.inputs[0].rank();
         ++dim) {
      signature.factors[dim].kind = FactorKind::kWhole;
    }
    return signature;
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      LayerNorm<T>(inputs, attrs.Float("epsilon"), outputs[0]);
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const Tensor x =
        source.Data({source.FloatType(), source.RandomShape(1, 4)});
    const int64_t begin = source.Int(0, x.rank() - 1);
    const TensorType affine{x.dtype(),
                            Shape(x.shape().begin() + begin, x.shape().end())};
    return OpExample{
        {x, source.Data(affine), source.Data(affine)},
        {{"begin_axis", begin}, {"epsilon", source.Pick({1e-5, 0.25})}}};
  };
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
void BatchNorm(Inputs inputs, double epsilon, Tensor& result) {
  if (result.num_elements() == 0) return;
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
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      BatchNorm<T>(inputs, attrs.Float("epsilon"), outputs[0]);
    });
    return absl::OkStatus();
  };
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
std::vector<OpDef> NormOps() {
  return {SoftmaxOp(), LayerNormOp(), BatchNormOp()};
}

}  // namespace regatta::ops
