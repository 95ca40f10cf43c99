#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/window.h"

namespace regatta::ops::lowering {
namespace {

// Paddle's oneDNN passes fold a bias, a residual and a ReLU into the op.
Value AddFusedOps(PaddleOp& op, Value x, bool channels_last) {
  if (const std::optional<Value> bias = op.OptionalInput("bias")) {
    x = x + AlongAxis(*bias, 1, x.rank());
  }
  x = FromChannelsFirst(x, channels_last);
  if (op.Bool("fuse_residual_connection")) x = x + op.Input("residual_data");
  const bool relu = op.Choice("fuse_activation", {"", "relu"}) == "relu";
  return op.Bool("fuse_relu") || relu ? Relu(x) : x;
}

struct Convolution {
  bool channels_last;
  Value x;  // With its channels first.
  Value filter;
  Ints strides;
  Ints dilations;
  Padding padding;

  ir::Attrs CoreAttrs(PaddleOp& op) const {
    return {{"strides", strides},
            {"dilations", dilations},
            {"pads_before", padding.before},
            {"pads_after", padding.after},
            {"groups", op.Size("groups")}};
  }
};

std::optional<Convolution> ReadConvolution(PaddleOp& op) {
  const bool channels_last = op.ChannelsLast();
  const Value x = ToChannelsFirst(op.Input("x"), channels_last);
  const Value filter = op.Input("filter");
  if (!op.RequireRank(x, 4, 5) || !op.RequireRank(filter, x.rank(), x.rank()))
    return std::nullopt;
  const int64_t count = x.rank() - 2;
  const Ints strides = op.Sizes("strides", count);
  Ints dilations = op.Sizes("dilations", count);
  const Padding padding =
      ReadPadding(op, ImageSizes(x), ImageSizes(filter), strides);
  if (padding.is_same) dilations.assign(count, 1);
  return Convolution{channels_last, x, filter, strides, dilations, padding};
}

void LowerConv(PaddleOp& op) {
  const std::optional<Convolution> conv = ReadConvolution(op);
  if (!conv) return;
  op.Set(AddFusedOps(op,
                     Emit("conv", {conv->x, conv->filter}, conv->CoreAttrs(op)),
                     conv->channels_last));
}

// `output_size`, if there is one, overrides `output_padding`.
Ints ReadOutputPadding(PaddleOp& op, const Convolution& conv) {
  const int64_t count = std::ssize(conv.strides);
  Ints extra = op.Sizes("output_padding", count, 0);
  if (op.IntList("output_size").empty()) return extra;
  const Ints sizes = op.Sizes("output_size", count);
  for (int64_t i = 0; i < count; ++i) {
    if (!op.Require(std::max(conv.x.dim(2 + i), conv.filter.dim(2 + i)) <=
                        PaddleOp::kMaxSize,
                    "the image is too large")) {
      break;
    }
    const int64_t least = (conv.x.dim(2 + i) - 1) * conv.strides[i] +
                          (conv.filter.dim(2 + i) - 1) * conv.dilations[i] + 1 -
                          conv.padding.before[i] - conv.padding.after[i];
    extra[i] = sizes[i] - least;
    op.Require(extra[i] >= 0 && extra[i] < conv.strides[i],
               "'output_size' does not fit the input's shape");
  }
  return extra;
}

void LowerConvTranspose(PaddleOp& op) {
  const std::optional<Convolution> conv = ReadConvolution(op);
  if (!conv) return;
  ir::Attrs attrs = conv->CoreAttrs(op);
  attrs.Set("output_padding", ReadOutputPadding(op, *conv));
  op.Set(AddFusedOps(
      op, Emit("conv_transpose", {conv->x, conv->filter}, std::move(attrs)),
      conv->channels_last));
}

}  // namespace

std::vector<Lowering> ConvLowerings() {
  return {
      {"conv2d,conv3d,depthwise_conv2d(x filter)",
       "conv2d,conv3d,depthwise_conv2d,fused_conv2d(x=Input) -> Output",
       LowerConv},
      {"depthwise_conv2d_bias,depthwise_conv3d_bias(x filter bias)",
       "depthwise_conv2d_bias,depthwise_conv3d_bias(x=input)", LowerConv},
      {"conv2d_transpose,conv3d_transpose,depthwise_conv2d_transpose(x filter "
       "output_size)",
       "conv2d_transpose,conv3d_transpose,depthwise_conv2d_transpose(x=Input) "
       "-> Output",
       LowerConvTranspose},
  };
}

}  // namespace regatta::ops::lowering
