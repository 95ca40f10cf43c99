#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"
#include "ops/import/window.h"

namespace regatta::ops::lowering {
namespace {

// An optional scale or bias in this shape, or else `neutral` throughout.
Value ReadAffine(PaddleOp& op, std::string_view name, Value x, IntSpan shape,
                 double neutral) {
  const std::optional<Value> given = op.OptionalInput(name);
  return given ? Reshape(Cast(*given, x.dtype()), shape)
               : Broadcast(x.Like(neutral), shape);
}

Value ScaleChannels(PaddleOp& op, Value x, int64_t axis) {
  if (const std::optional<Value> scale = op.OptionalInput("scale")) {
    x = x * AlongAxis(*scale, axis, x.rank());
  }
  const std::optional<Value> bias = op.OptionalInput("bias");
  return bias ? x + AlongAxis(*bias, axis, x.rank()) : x;
}

// The mean and the biased variance, which keep their axes.
std::pair<Value, Value> Moments(Value x, IntSpan axes) {
  const Value mean = Mean(x, axes);
  const Value centred = x - mean;
  return {mean, Mean(centred * centred, axes)};
}

Value Standardize(PaddleOp& op, Value x, IntSpan axes) {
  const auto [mean, variance] = Moments(x, axes);
  const Value centred = x - mean;
  return centred * Rsqrt(variance + op.Float("epsilon", 1e-5));
}

Value MovingAverage(Value old, Value batch, Value momentum) {
  const Value kept = old * momentum;
  return kept + batch * (1 - momentum);
}

void LowerBatchNorm(PaddleOp& op) {
  op.Ignore({"momentum"});
  const bool channels_last = op.ChannelsLast();
  const Value x = ToChannelsFirst(op.Input("x"), channels_last);
  const Shape channels = {x.dim(1)};
  Value mean = op.Input("mean");
  Value variance = op.Input("variance");
  Values operands = {x, ReadAffine(op, "scale", x, channels, 1),
                     ReadAffine(op, "bias", x, channels, 0), StopGradient(mean),
                     StopGradient(variance)};
  ir::Attrs attrs = {{"epsilon", op.Float("epsilon", 1e-5)}};
  const bool is_learning = op.Bool("trainable_statistics") || !op.IsTest();
  const bool uses_batch = !op.Bool("use_global_stats") && is_learning;
  // Paddle leaves a single sample as it is, and the statistics too.
  const bool is_single = uses_batch && x.num_elements() == channels[0];
  if (uses_batch && !is_single) {
    if (op.builder().is_training()) {
      attrs.Set("batch_statistics", true);
      op.Require(!op.walker().in_region(),
                 "in a branch or a loop, it needs --batch-norm=frozen");
    }
    Ints axes = AxisRange(2, x.rank());
    axes.insert(axes.begin(), 0);
    const auto [batch_mean, batch_variance] = Moments(x, axes);
    const Value momentum = op.Number("momentum", x.dtype(), 0.9);
    operands[3] = Reshape(batch_mean, channels);
    operands[4] = Reshape(batch_variance, channels);
    mean = MovingAverage(mean, operands[3], momentum);
    variance = MovingAverage(variance, operands[4], momentum);
  }
  op.Set(mean, 1);
  op.Set(variance, 2);
  if (!is_single) {
    op.Set(
        FromChannelsFirst(Emit("batch_norm", operands, attrs), channels_last));
  } else if (op.builder().is_training()) {
    // The scale and bias still get a gradient, of zeros, and so they decay.
    op.Set(op.Input("x") + SumAll(operands[1] + operands[2]) * 0);
  } else {
    op.Set(op.Input("x"));
  }
}

void LowerLayerNorm(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t begin = op.Axis("begin_norm_axis", x.rank(), 1);
  if (!op.ok()) return;
  const IntSpan normalized = IntSpan(x.shape()).subspan(begin);
  op.Set(Emit("layer_norm",
              {x, ReadAffine(op, "scale", x, normalized, 1),
               ReadAffine(op, "bias", x, normalized, 0)},
              {{"begin_axis", begin}, {"epsilon", op.Float("epsilon", 1e-5)}}));
}

void LowerRmsNorm(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t count =
      std::max<int64_t>(std::ssize(op.IntList("normalized_shape")), 1);
  if (!op.RequireRank(x, count, kMaxRank)) return;
  const Value power = Mean(x * x, AxisRange(x.rank() - count, x.rank()));
  const Value normalized = x * Rsqrt(power + op.Float("epsilon", 1e-5));
  const std::optional<Value> scale = op.OptionalInput("scale");
  op.Set(scale ? normalized * Reshape(*scale, IntSpan(x.shape()).last(count))
               : normalized);
}

// It computes in float32 at least, and gives the dtype of the scale.
void LowerFusedRmsNorm(PaddleOp& op) {
  const Value given = op.Input("x");
  const Value scale = op.Input("scale");
  if (!op.RequireRank(given, 1, kMaxRank)) return;
  const Value x = Cast(given, WidenedType(given.dtype()));
  const int64_t last = x.rank() - 1;
  const Value inverse = Rsqrt(Mean(x * x, {last}) + op.Float("epsilon", 1e-5));
  const Value normalized = x * inverse;
  const Value weight = Reshape(Cast(scale, x.dtype()), {x.dim(-1)});
  op.Set(Cast(normalized * weight, scale.dtype()));
  if (op.Needs(1)) {
    op.Set(StopGradient(Cast(Squeeze(inverse, last), DataType::kFloat32)), 1);
  }
}

void LowerInstanceNorm(PaddleOp& op) {
  const Value x = op.Input("x");
  op.RequireRank(x, 2, kMaxRank);
  op.Set(ScaleChannels(op, Standardize(op, x, AxisRange(2, x.rank())), 1));
}

void LowerGroupNorm(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t axis = op.ChannelsLast() ? x.rank() - 1 : 1;
  const int64_t groups = op.Size("groups");
  const Value grouped = SplitAxis(x, axis, {groups, x.dim(axis) / groups});
  Ints axes;
  for (int64_t other = 1; other < grouped.rank(); ++other) {
    if (other != axis) axes.push_back(other);
  }
  op.Set(ScaleChannels(op, Reshape(Standardize(op, grouped, axes), x.shape()),
                       axis));
}

void LowerAffineChannel(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(ScaleChannels(op, x, op.ChannelsLast() ? x.rank() - 1 : 1));
}

// Divides by a power of the squares of the `n` nearest channels.
void LowerLocalResponseNorm(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t axis = op.ChannelsLast() ? x.rank() - 1 : 1;
  const int64_t width = op.Int("n", 5);
  if (!op.Require(width >= 1 && width <= 1024, "'n' must be from 1 to 1024"))
    return;
  const Value squares = PadAxis(x * x, axis, (width - 1) / 2, width / 2);
  Value sum = Slice(squares, axis, 0, x.dim(axis));
  for (int64_t i = 1; i < width; ++i)
    sum = sum + Slice(squares, axis, i, x.dim(axis));
  op.Set(x * Pow(sum * op.Float("alpha", 1e-4) + op.Float("k", 2),
                 -op.Float("beta", 0.75)));
}

// Divides a weight by its largest singular value, found by power iteration.
void LowerSpectralNorm(PaddleOp& op) {
  const Value weight = op.Input("weight");
  const Value matrix = MergeAxes(
      MoveAxis(weight, op.Axis("dim", weight.rank(), 0), 0), 1, weight.rank());
  const double epsilon = op.Float("eps", 1e-12);
  const int64_t rounds = op.Int("power_iters", 1);
  if (!op.Require(rounds <= 1024, "'power_iters' must be at most 1024")) return;
  const auto unit = [&](Value column) {
    return column / (Sqrt(SumAll(column * column)) + epsilon);
  };
  Value u = AlongAxis(op.Input("u"), 0, 2);
  Value v = AlongAxis(op.Input("v"), 0, 2);
  for (int64_t i = 0; i < rounds; ++i) {
    v = unit(Matmul(matrix, u, /*transpose_a=*/true));
    u = unit(Matmul(matrix, v));
  }
  // Paddle never stores u and v, so they follow from this weight alone, and
  // the gradient passes through them.
  op.Set(weight / SumAll(u * Matmul(matrix, v)));
}

void LowerL2Normalize(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value length = Sqrt(Sum(x * x, {op.Axis("axis", x.rank(), 1)}) +
                            op.Float("epsilon", 1e-10));
  op.Set(x / length);
  op.Set(length, 1);
}

}  // namespace

std::vector<Lowering> NormLowerings() {
  return {
      {"batch_norm,sync_batch_norm(x mean variance scale bias "
       "data_format=data_format|data_layout)",
       "batch_norm,sync_batch_norm(data_format=data_layout|data_format) -> Y "
       "MeanOut VarianceOut",
       LowerBatchNorm},
      {"layer_norm(x scale bias)", "layer_norm -> Y", LowerLayerNorm},
      {"rms_norm(x scale)", "rms_norm -> y", LowerRmsNorm},
      {"fused_rms_norm_ext(x scale)", "fused_rms_norm_ext -> y invvar",
       LowerFusedRmsNorm},
      {"instance_norm(x scale bias)", "instance_norm -> Y", LowerInstanceNorm},
      {"group_norm(x scale bias)", "group_norm(data_format=data_layout) -> Y",
       LowerGroupNorm},
      {"affine_channel(x scale bias data_format=data_layout)",
       "affine_channel(data_format=data_layout)", LowerAffineChannel},
      {"spectral_norm(weight u v)", "spectral_norm", LowerSpectralNorm},
      {"lrn(x)", "lrn", LowerLocalResponseNorm},
      {"norm(x)", "norm -> Out Norm", LowerL2Normalize},
  };
}

}  // namespace regatta::ops::lowering
