#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/random_ops.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

template <Value (*Formula)(Value, PaddleOp&)>
void LowerFormula(PaddleOp& op) {
  op.Set(Formula(op.Input("x"), op));
}

Value Expm1(Value x) { return Unary("expm1", x); }
Value Leaky(Value x, Operand slope) { return Where(Less(0, x), x, x * slope); }

Value Softplus(Value x, double threshold) {
  const Value is_small = LessEqual(x, threshold);
  return Where(is_small, Log1p(Exp(SafeOutside(is_small, x, 0))), x);
}

// x, or from 0 down, `alpha` times expm1(x / width).
Value ExponentialUnit(Value x, double alpha, double width = 1) {
  const Value is_low = LessEqual(x, 0);
  const Value low = SafeOutside(is_low, x, 0);
  return Where(is_low, Expm1(width == 1 ? low : low / width) * alpha, x);
}

Value PlainRelu(Value x, PaddleOp& /*op*/) { return Relu(x); }

Value Relu6(Value x, PaddleOp& op) {
  return Saturate(x, 0, op.Float("threshold", 6));
}

// Unlike prelu, it has a gradient of 1 at 0.
Value LeakyRelu(Value x, PaddleOp& op) {
  const double slope = op.Float("negative_slope", 0.02);
  return x.builder().is_training() ? Where(Less(x, 0), x * slope, x)
                                   : Leaky(x, slope);
}

Value Prelu(Value x, PaddleOp& op) {
  const Value alpha = op.Input("alpha");
  const bool channels_last = op.ChannelsLast();
  const std::string_view mode =
      op.Choice("mode", {"all", "channel", "element"});
  if (mode == "all") return Leaky(x, Reshape(alpha, {}));
  if (mode == "channel") {
    return Leaky(x,
                 AlongAxis(alpha, channels_last ? x.rank() - 1 : 1, x.rank()));
  }
  return Leaky(x, Reshape(alpha, Pick(x, 0, 0).shape()));
}

Value Rrelu(Value x, PaddleOp& op) {
  const double lower = op.Float("lower", 1.0 / 8);
  const double upper = op.Float("upper", 1.0 / 3);
  if (op.IsTest()) return Leaky(x, (lower + upper) / 2);
  return Leaky(x, UniformLike(op, x, x.dtype(), 0) * (upper - lower) + lower);
}

Value Elu(Value x, PaddleOp& op) {
  return ExponentialUnit(x, op.Float("alpha", 1));
}

Value Celu(Value x, PaddleOp& op) {
  const double alpha = op.Float("alpha", 1);
  return ExponentialUnit(x, alpha, alpha);
}

Value Selu(Value x, PaddleOp& op) {
  const double alpha = op.Float("alpha", 1.6732632423543772);
  return ExponentialUnit(x, alpha) * op.Float("scale", 1.0507009873554805);
}

Value Gelu(Value x, PaddleOp& op) {
  return Emit("gelu", {x}, {{"approximate", op.Bool("approximate")}});
}

Value Swish(Value x, PaddleOp& op) {
  const double beta = op.Float("beta", 1);
  return x * Sigmoid(beta == 1 ? x : x * beta);
}

Value Mish(Value x, PaddleOp& op) {
  return x * Tanh(Softplus(x, op.Float("threshold", 20)));
}

Value HardSigmoid(Value x, PaddleOp& op) {
  return Saturate(x * op.Float("slope", 0.2) + op.Float("offset", 0.5), 0, 1);
}

Value HardSwish(Value x, PaddleOp& op) {
  const Value gate =
      Saturate(x + op.Float("offset", 3), 0, op.Float("threshold", 6));
  return x * gate / op.Float("scale", 6);
}

Value HardTanh(Value x, PaddleOp& op) {
  return Saturate(x, op.Float("t_min", 0), op.Float("t_max", 24));
}

Value HardShrink(Value x, PaddleOp& op) {
  return Where(Less(Abs(x), op.Float("threshold", 0.5)), 0, x);
}

Value SoftShrink(Value x, PaddleOp& op) {
  const double threshold = op.Float("threshold", 0.5);
  return x - Clamp(x, -threshold, threshold);
}

Value ScaledSoftplus(Value x, PaddleOp& op) {
  const double beta = op.Float("beta", 1);
  const double threshold = op.Float("threshold", 20);
  return beta == 1 ? Softplus(x, threshold)
                   : Softplus(x * beta, threshold) / beta;
}

Value SoftRelu(Value x, PaddleOp& op) {
  const double threshold = op.Float("threshold", 40);
  return Log1p(Exp(Saturate(x, -threshold, threshold)));
}

Value Softsign(Value x, PaddleOp& /*op*/) { return x / (Abs(x) + 1); }
Value TanhShrink(Value x, PaddleOp& /*op*/) { return x - Tanh(x); }

Value LogSigmoid(Value x, PaddleOp& /*op*/) {
  return Min(x, 0) - Log1p(Exp(-Abs(x)));
}

Value ThresholdedRelu(Value x, PaddleOp& op) {
  return Where(LessEqual(x, op.Float("threshold", 1)), op.Float("value"), x);
}

Value ScaledTanh(Value x, PaddleOp& op) {
  return Tanh(x * op.Float("scale_a", 0.67)) * op.Float("scale_b", 1.7159);
}

// Without y, the halves of x's last dimension are the two inputs.
Value Swiglu(Value x, PaddleOp& op) {
  std::optional<Value> y = op.OptionalInput("y");
  if (!y) {
    const int64_t last = x.rank() - 1;
    const int64_t half = x.dim(-1) / 2;
    y = Slice(x, last, half, x.dim(-1) - half);
    x = Slice(x, last, 0, half);
  }
  return x * Sigmoid(x) * *y;
}

Value Softmax(Value x, PaddleOp& op) {
  const int64_t axis = op.Axis("axis", x.rank(), -1);
  return Reshape(Emit("softmax", {AtLeastVector(x)}, {{"axis", axis}}),
                 x.shape());
}

Value LogOfSoftmax(Value x, PaddleOp& op) {
  const int64_t axis = op.Axis("axis", x.rank(), -1);
  return Reshape(LogSoftmax(AtLeastVector(x), axis), x.shape());
}

}  // namespace

std::vector<Lowering> ActivationLowerings() {
  return {
      {"relu(x)", "relu", LowerFormula<PlainRelu>},
      {"relu6(x)", "relu6", LowerFormula<Relu6>},
      {"leaky_relu(x)", "leaky_relu(negative_slope=alpha)",
       LowerFormula<LeakyRelu>},
      {"prelu(x alpha)", "prelu", LowerFormula<Prelu>},
      {"rrelu(x)", "rrelu", LowerFormula<Rrelu>},
      {"elu(x)", "elu", LowerFormula<Elu>},
      {"celu(x)", "celu", LowerFormula<Celu>},
      {"selu(x)", "selu", LowerFormula<Selu>},
      {"gelu(x)", "gelu", LowerFormula<Gelu>},
      {"swish,silu(x)", "swish,silu", LowerFormula<Swish>},
      {"mish(x threshold=lambda)", "mish", LowerFormula<Mish>},
      {"hardsigmoid(x)", "hard_sigmoid", LowerFormula<HardSigmoid>},
      {"hardswish(x)", "hard_swish", LowerFormula<HardSwish>},
      {"hardtanh(x)", "brelu", LowerFormula<HardTanh>},
      {"hardshrink(x)", "hard_shrink", LowerFormula<HardShrink>},
      {"softshrink(x)", "softshrink(threshold=lambda)",
       LowerFormula<SoftShrink>},
      {"softplus(x)", "softplus", LowerFormula<ScaledSoftplus>},
      {"soft_relu(x)", "soft_relu", LowerFormula<SoftRelu>},
      {"softsign(x)", "softsign", LowerFormula<Softsign>},
      {"tanh_shrink(x)", "tanh_shrink", LowerFormula<TanhShrink>},
      {"logsigmoid(x)", "logsigmoid", LowerFormula<LogSigmoid>},
      {"thresholded_relu(x)", "thresholded_relu",
       LowerFormula<ThresholdedRelu>},
      {"stanh(x)", "stanh", LowerFormula<ScaledTanh>},
      {"swiglu(x y)", "swiglu", LowerFormula<Swiglu>},
      {"softmax(x)", "softmax", LowerFormula<Softmax>},
      {"log_softmax(x)", "log_softmax", LowerFormula<LogOfSoftmax>},
  };
}

}  // namespace regatta::ops::lowering
