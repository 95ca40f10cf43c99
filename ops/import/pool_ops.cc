#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/window.h"

namespace regatta::ops::lowering {
namespace {

// The windows along one image axis.
struct Windows {
  int64_t size = 0;   // Of the image.
  int64_t count = 1;  // Of results.
  int64_t width = 1;  // Of the widest.
  int64_t stride = 1;
  int64_t before = 0;
  bool is_uneven =
      false;  // Adaptive, where the count does not divide the size.

  // The bounds of window `i`. They may lie in the padding.
  int64_t Begin(int64_t i) const {
    return is_uneven ? i * size / count : i * stride - before;
  }
  int64_t End(int64_t i) const {
    return is_uneven ? ((i + 1) * size + count - 1) / count : Begin(i) + width;
  }
};

Windows AdaptiveWindows(int64_t size, int64_t count) {
  Windows windows = {.size = size, .count = count};
  windows.is_uneven = size % count != 0;
  windows.stride = size / count;
  windows.width = std::min(size, windows.stride + (windows.is_uneven ? 2 : 0));
  return windows;
}

std::vector<Windows> ReadWindows(PaddleOp& op, Value x) {
  const Ints image = ImageSizes(x);
  const int64_t count = std::ssize(image);
  const bool global = op.Bool("global_pooling");
  op.Ignore({"kernel_size"});
  const Ints kernel = global ? Ints(count, 1) : op.Sizes("kernel_size", count);
  const Ints strides = op.Sizes("strides", count);
  const Padding padding = ReadPadding(op, image, kernel, strides);
  const bool adaptive = op.Bool("adaptive") || global;
  const bool round_up = op.Bool("ceil_mode");
  std::vector<Windows> all;
  for (int64_t i = 0; i < count; ++i) {
    if (adaptive) {
      op.Require(image[i] <= PaddleOp::kMaxSize, "the image is too large");
      all.push_back(AdaptiveWindows(image[i], kernel[i]));
      continue;
    }
    // As in Paddle, the division rounds towards zero, so a window that
    // overhangs the image by less than a stride still gives one result.
    const int64_t room =
        image[i] + padding.before[i] + padding.after[i] - kernel[i];
    const int64_t results =
        (room + (round_up ? strides[i] - 1 : 0)) / strides[i] + 1;
    op.Require(results > 0, "the window is larger than the image");
    all.push_back(
        {image[i], results, kernel[i], strides[i], padding.before[i]});
  }
  return all;
}

// Replaces an axis by [count, width]. Positions outside a window, or outside
// the image, repeat the nearest one inside.
Value GatherWindows(Value x, int64_t axis, const Windows& windows) {
  const Value gathered =
      Take(x, axis, windows.count * windows.width, [&](int64_t i) {
        const int64_t window = i / windows.width;
        const int64_t last = std::min(windows.End(window), windows.size) - 1;
        return std::max<int64_t>(
            std::min(windows.Begin(window) + i % windows.width, last), 0);
      });
  return SplitAxis(gathered, axis, {windows.count, windows.width});
}

// Without the axis. Of equals, the first gets the whole gradient.
Value FirstMaximum(Value x, int64_t axis) {
  const Value largest = Reduce("reduce_max", x, {axis});
  if (!x.builder().is_training()) return Squeeze(largest, axis);
  const Value first = GatherElements(
      x, Emit("arg_max", {x}, {{"axis", axis}, {"keep_dims", true}}), axis);
  // arg_max passes over a NaN.
  return Squeeze(Where(IsNan(largest), StopGradient(largest), first), axis);
}

Value PoolUneven(Value x, int64_t axis, const Windows& windows, bool is_max) {
  Value gathered = GatherWindows(x, axis, windows);
  if (is_max) return FirstMaximum(gathered, axis + 1);
  const Value widths = AlongAxis(
      IntTable(x.builder(), windows.count,
               [&](int64_t i) { return windows.End(i) - windows.Begin(i); }),
      axis, gathered.rank());
  const Value places =
      AlongAxis(Iota(x.builder(), windows.width), axis + 1, gathered.rank());
  gathered = Where(Less(places, widths), gathered, 0);
  return Squeeze(Sum(gathered, {axis + 1}) / Cast(widths, x.dtype()), axis + 1);
}

// Paddle counts as much padding after the image as there is before it.
Value Pool(Value x, const std::vector<Windows>& all, bool is_max,
           bool count_padding) {
  if (is_max && x.builder().is_training() &&
      std::ranges::any_of(all, &Windows::is_uneven)) {
    // The last axis goes first, so that ties fall in row-major order.
    for (int64_t i = std::ssize(all) - 1; i >= 0; --i) {
      x = PoolUneven(x, 2 + i, all[i], is_max);
    }
    return x;
  }
  Ints window;
  Ints strides;
  Ints before;
  Ints after;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    Windows windows = all[i];
    if (windows.is_uneven) {
      x = PoolUneven(x, 2 + i, windows, is_max);
      windows = AdaptiveWindows(windows.count, windows.count);
    }
    window.push_back(windows.width);
    strides.push_back(windows.count == 1 ? windows.width : windows.stride);
    before.push_back(windows.before);
    const int64_t overhang = windows.End(windows.count - 1) - windows.size;
    after.push_back(std::max<int64_t>(overhang, 0));
  }
  ir::Attrs attrs = {{"mode", is_max ? "max" : "avg"},
                     {"window", window},
                     {"strides", strides},
                     {"pads_before", before},
                     {"pads_after", after}};
  if (count_padding && !is_max) {
    for (size_t i = 0; i < after.size(); ++i)
      after[i] = std::min(after[i], before[i]);
    attrs.Set("counted_before", before);
    attrs.Set("counted_after", after);
  }
  return Emit("pool", {x}, std::move(attrs));
}

void LowerPool(PaddleOp& op) {
  const bool channels_last = op.ChannelsLast();
  const Value x = ToChannelsFirst(op.Input("x"), channels_last);
  const bool is_max = op.Choice("pooling_type", {"max", "avg"}) == "max";
  const std::vector<Windows> windows = ReadWindows(op, x);
  const bool exclusive = op.Bool("exclusive", true);
  if (!op.RequireRank(x, 4, 5)) return;
  op.Set(
      FromChannelsFirst(Pool(x, windows, is_max, !exclusive), channels_last));
}

void LowerLpPool(PaddleOp& op) {
  op.Ignore({"pooling_type", "exclusive"});
  const bool channels_last = op.ChannelsLast();
  Value x = ToChannelsFirst(op.Input("x"), channels_last);
  const double order = op.Float("norm_type");
  std::vector<Windows> all = ReadWindows(op, x);
  if (op.Bool("adaptive")) op.Refuse("adaptive");
  if (!op.RequireRank(x, 4, 4)) return;
  if (std::isinf(order)) {
    op.Set(
        FromChannelsFirst(Pool(x, all, /*is_max=*/true, false), channels_last));
    return;
  }
  // With the padding in the image, a sum is a fixed multiple of the average.
  x = Pow(x, order);
  double area = 1;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    Windows& windows = all[i];
    const int64_t overhang = windows.End(windows.count - 1) - windows.size;
    x = PadAxis(x, 2 + i, windows.before, std::max<int64_t>(overhang, 0));
    windows.size = x.dim(2 + i);
    windows.before = 0;
    area *= static_cast<double>(windows.width);
  }
  op.Set(FromChannelsFirst(
      Pow(Pool(x, all, /*is_max=*/false, false) * area, 1 / order),
      channels_last));
}

// Where each maximum is, as an index into its flattened image.
Value MaxPositions(Value x, const std::vector<Windows>& all) {
  const int64_t count = std::ssize(all);
  const auto unfold = [&](Value images) {
    for (int64_t i = 0; i < count; ++i) {
      images = GatherWindows(images, 2 + i, all[i]);
      images = MoveAxis(images, 3 + i, images.rank() - 1);
    }
    return MergeAxes(images, 2 + count, images.rank());
  };
  Shape one_image = x.shape();
  one_image[0] = one_image[1] = 1;
  const Value positions =
      unfold(Reshape(Iota(x.builder(), NumElements(one_image)), one_image));
  const Value windows = unfold(x);
  const int64_t last = 2 + count;
  const Value best =
      Emit("arg_max", {windows}, {{"axis", last}, {"keep_dims", true}});
  return Squeeze(
      GatherElements(Broadcast(positions, windows.shape()), best, last), last);
}

void LowerMaxPoolWithIndex(PaddleOp& op) {
  const Value x = op.Input("x");
  const std::vector<Windows> windows = ReadWindows(op, x);
  for (const int64_t dilation : op.IntList("dilations")) {
    if (dilation != 1) op.Refuse("dilations");
  }
  if (!op.RequireRank(x, 4, 5)) return;
  op.Set(Pool(x, windows, /*is_max=*/true, /*count_padding=*/false));
  if (op.Needs(1)) op.Set(Cast(MaxPositions(x, windows), DataType::kInt32), 1);
}

void LowerMaxout(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t axis = op.Axis("axis", x.rank(), 1);
  const int64_t groups = op.Size("groups");
  op.Set(FirstMaximum(SplitAxis(x, axis, {x.dim(axis) / groups, groups}),
                      axis + 1));
}

void LowerUnpool(PaddleOp& op) {
  // `output_size` already follows from these.
  op.Ignore({"ksize", "strides", "padding", "paddings"});
  op.Choice("unpooling_type", {"max"});
  if (op.ChannelsLast()) op.Refuse("data_format");
  const Value x = op.Input("x");
  if (!op.RequireRank(x, 4, 5)) return;
  Shape shape = op.Sizes("output_size", x.rank() - 2);
  shape.insert(shape.begin(), {x.dim(0), x.dim(1)});
  const auto flat = [&](Value images) {
    return MergeAxes(images, 2, x.rank());
  };
  const Value zeros = flat(Broadcast(x.Like(0), shape));
  const Value indices = flat(op.Input("indices"));
  op.Set(Reshape(Emit("scatter_elements", {zeros, indices, flat(x)},
                      {{"axis", 2}, {"mode", "overwrite"}}),
                 shape));
}

}  // namespace

std::vector<Lowering> PoolLowerings() {
  return {
      {"pool2d,pool3d(x kernel_size)", "pool2d,pool3d(kernel_size=ksize)",
       LowerPool},
      {"max_pool2d_with_index,max_pool3d_with_index(x)",
       "max_pool2d_with_index,max_pool3d_with_index(kernel_size=ksize) -> Out "
       "Mask",
       LowerMaxPoolWithIndex},
      {"lp_pool2d(x kernel_size)", "lp_pool2d", LowerLpPool},
      {"maxout(x)", "maxout", LowerMaxout},
      {"unpool,unpool3d(x indices output_size)", "unpool,unpool3d",
       LowerUnpool},
  };
}

}  // namespace regatta::ops::lowering
