// Quantized models as PaddleSlim saves them: floats, rounded to a few levels.

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

double ReadTopLevel(PaddleOp& op) {
  const int64_t bits = op.Int("bit_length", 8);
  if (bits < 1 || bits > 16) op.Refuse("bit_length");
  const double top = std::pow(2, static_cast<double>(bits) - 1) - 1;
  // Other values of these two stand for 8-bit floats.
  if (op.Float("qmax", top) != top) op.Refuse("qmax");
  if (op.Float("qmin", -top - 1) != -top - 1) op.Refuse("qmin");
  return top;
}

Value Levels(PaddleOp& op, Value x, Value scale, Value gain, double top,
             int64_t default_round_type) {
  if (op.Int("round_type", default_round_type) == 0) {
    return Clamp(Unary("round", x * gain), -top - 1, top);
  }
  // Here halves go away from zero.
  const Value levels = Clamp(x, -scale, scale) * gain;
  const Value whole = Unary("trunc", levels);
  return whole + Unary("trunc", (levels - whole) * 2);
}

// `scale` becomes the level `top`. The gradient passes straight through.
Value Quantize(PaddleOp& op, Value x, Value scale, double top,
               int64_t default_round_type) {
  const Value gain =
      1 / Where(LessEqual(scale, 1e-30), scale + 1e-6, scale) * top;
  return WithGradientOf(Levels(op, x, scale, gain, top, default_round_type),
                        [&] { return x * StopGradient(gain); });
}

void SetRounded(PaddleOp& op, Value x, Value scale) {
  const double top = ReadTopLevel(op);
  op.Set(WithGradientOf(Quantize(op, x, scale, top, 1) * scale / top,
                        [&] { return x; }));
}

Value LargestMagnitude(Value x) {
  return Reshape(Reduce("reduce_max", Abs(x), AxisRange(0, x.rank())), {1});
}

// In training mode, adds x to the moving average of the largest magnitudes, and
// gives that average. A file saved in eval mode has none to add to.
std::optional<Value> UpdateScale(PaddleOp& op, Value x) {
  op.Ignore({"in_accum", "in_state", "moving_rate"});
  if (op.IsTest() || !op.IsTensor("in_state")) return std::nullopt;
  const double rate = op.Float("moving_rate", 0.9);
  const Value count = op.Input("in_state") * rate + 1;
  const Value total = op.Input("in_accum") * rate +
                      Cast(LargestMagnitude(StopGradient(x)), count.dtype());
  const Value scale = total / count;
  op.Set(scale, 1);
  op.Set(count, 2);
  op.Set(total, 3);
  return scale;
}

void LowerRoundByMaximum(PaddleOp& op) {
  const Value x = op.Input("x");
  Ints axes = AxisRange(0, x.rank());
  if (absl::StrContains(op.type(), "channel_wise") &&
      op.RequireRank(x, 1, kMaxRank)) {
    axes.erase(axes.begin() + op.Axis("quant_axis", x.rank(), 0));
  }
  const Value scale = Reduce("reduce_max", Abs(x), axes);
  SetRounded(op, x, scale);
  if (op.Needs(1)) op.Set(Reshape(scale, {scale.num_elements()}), 1);
}

void LowerRoundByAverage(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value saved = op.Input("in_scale");
  const std::optional<Value> updated = UpdateScale(op, x);
  if (!updated) op.Set(saved, 1);
  SetRounded(op, x, Cast(Reshape(updated.value_or(saved), {}), x.dtype()));
}

void LowerLinear(PaddleOp& op) {
  if (!op.IsTest(true)) op.Refuse("is_test");
  op.Ignore({"in_accum", "in_state", "moving_rate"});
  op.Ignore({"zero_point", "round_type"});  // Paddle takes the first to be 0.
  const Value x = op.Input("x");
  const Value scale =
      op.Int("quant_axis") < 0
          ? op.Number("scale", x.dtype())
          : AlongAxis(op.Input("scale"), op.Axis("quant_axis", x.rank(), 0),
                      x.rank());
  const double top = ReadTopLevel(op);
  if (op.Bool("only_observer")) {
    op.Set(x);
  } else {
    op.Set(op.type() == "quantize_linear" ? Quantize(op, x, scale, top, 0)
                                          : x * StopGradient(scale) / top);
  }
}

// It only records a scale.
void LowerObserver(PaddleOp& op) {
  const Value x = op.Input("x");
  UpdateScale(op, x);
  op.Set(x);
}

}  // namespace

std::vector<Lowering> QuantizeLowerings() {
  return {
      {"fake_quantize_dequantize_abs_max,fake_channel_wise_quantize_dequantize_"
       "abs_max(x)",
       "fake_quantize_dequantize_abs_max,fake_channel_wise_quantize_dequantize_"
       "abs_max -> Out OutScale",
       LowerRoundByMaximum},
      {"fake_quantize_dequantize_moving_average_abs_max(x in_scale in_accum "
       "in_state)",
       "fake_quantize_dequantize_moving_average_abs_max -> Out OutScale "
       "OutState OutAccum",
       LowerRoundByAverage},
      {"quantize_linear,dequantize_linear(x scale zero_point in_accum "
       "in_state)",
       "quantize_linear,dequantize_linear -> Y", LowerLinear},
      {"moving_average_abs_max_scale(x in_accum in_state)",
       "moving_average_abs_max_scale -> Out OutScale OutState OutAccum",
       LowerObserver},
  };
}

}  // namespace regatta::ops::lowering
