#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <vector>

#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/window.h"

namespace regatta::ops::lowering {
namespace {

void LowerFlip(PaddleOp& op) {
  Value x = op.Input("x");
  for (const int64_t axis : op.Axes("axis", x.rank())) {
    if (x.rank() > 0) x = Slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
  }
  op.Set(x);
}

// Without axes, the elements roll as one row.
void LowerRoll(PaddleOp& op) {
  const Value input = op.Input("x");
  const Ints shifts = op.IntList("shifts");
  Ints axes = op.Axes("axis", input.rank());
  Value x = axes.empty() ? Reshape(input, {input.num_elements()}) : input;
  if (axes.empty()) axes = {0};
  if (!op.Require(axes.size() == shifts.size(),
                  "it needs one shift for each axis"))
    return;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.dim(axes[i]);
    const int64_t shift = size == 0 ? 0 : (shifts[i] % size + size) % size;
    if (shift == 0) continue;
    x = Concat({Slice(x, axes[i], size - shift, shift),
                Slice(x, axes[i], 0, size - shift)},
               axes[i]);
  }
  op.Set(Reshape(x, input.shape()));
}

void LowerRepeatInterleave(PaddleOp& op) {
  op.Ignore({"output_size"});  // A hint.
  const Value x = op.Input("x");
  const int64_t axis = op.Axis("axis", x.rank(), 0);
  const int64_t count = std::ssize(op.IntList("repeats"));
  if (count <= 1) {
    op.Set(Repeat(x, axis, op.Size("repeats", 0)));
    return;
  }
  if (!op.Require(count == x.dim(axis),
                  "'repeats' must be as long as the axis"))
    return;
  std::vector<int64_t> ends;
  for (const int64_t times : op.Sizes("repeats", count, 0)) {
    ends.push_back(times + (ends.empty() ? 0 : ends.back()));
  }
  op.Set(Take(x, axis, ends.empty() ? 0 : ends.back(), [&](int64_t i) {
    return std::ranges::upper_bound(ends, i) - ends.begin();
  }));
}

// Runs `rearrange` on images with their channels first.
template <Value (*Rearrange)(Value, PaddleOp&)>
void LowerOnImages(PaddleOp& op) {
  const Value x = op.Input("x");
  const bool channels_last = op.ChannelsLast();
  if (!op.RequireRank(x, 4, 4)) return;
  op.Set(FromChannelsFirst(Rearrange(ToChannelsFirst(x, channels_last), op),
                           channels_last));
}

Value PixelShuffle(Value x, PaddleOp& op) {
  const int64_t factor = op.Size("upscale_factor");
  x = SplitAxis(x, 1, {x.dim(1) / (factor * factor), factor, factor});
  return MergeAxes(MergeAxes(Transpose(x, {0, 1, 4, 2, 5, 3}), 4, 6), 2, 4);
}

Value PixelUnshuffle(Value x, PaddleOp& op) {
  const int64_t factor = op.Size("downscale_factor");
  x = ReplaceAxes(x, 2, 4,
                  {x.dim(2) / factor, factor, x.dim(3) / factor, factor});
  return MergeAxes(Transpose(x, {0, 1, 3, 5, 2, 4}), 1, 4);
}

Value ChannelShuffle(Value x, PaddleOp& op) {
  const int64_t groups = op.Size("groups");
  x = SplitAxis(x, 1, {groups, x.dim(1) / groups});
  return MergeAxes(MoveAxis(x, 1, 2), 1, 3);
}

// The first channels come from the previous frame, and the next from the next.
Value TemporalShift(Value x, PaddleOp& op) {
  const int64_t frames = op.Size("seg_num");
  const auto ratio = static_cast<float>(op.Float("shift_ratio", 0.25));
  if (!op.Require(ratio >= 0 && ratio <= 0.5,
                  "'shift_ratio' must be from 0 to 0.5"))
    return x;
  const int64_t channels = x.dim(1);
  const auto first = static_cast<int64_t>(static_cast<float>(channels) * ratio);
  const auto second =
      static_cast<int64_t>(static_cast<float>(2 * channels) * ratio);
  const Value padded =
      PadAxis(SplitAxis(x, 0, {x.dim(0) / frames, frames}), 1, 1, 1);
  const auto part = [&](int64_t frame, int64_t begin, int64_t end) {
    return Slice(Slice(padded, 2, begin, end - begin), 1, frame, frames);
  };
  return MergeAxes(Concat({part(0, 0, first), part(2, first, second),
                           part(1, second, channels)},
                          2),
                   0, 2);
}

// The sliding windows of unfold and fold, along one image axis.
struct Patches {
  int64_t before;
  int64_t after;
  int64_t count;
  Value indices;  // [window, count], into the padded axis.
};

Patches ReadPatches(PaddleOp& op, int64_t image_axis, int64_t size) {
  const int64_t window = op.Sizes("kernel_sizes", 2)[image_axis];
  const int64_t stride = op.Sizes("strides", 2)[image_axis];
  const int64_t dilation = op.Sizes("dilations", 2)[image_axis];
  const Ints pads = op.Sizes("paddings", 4, 0);
  const int64_t before = pads[image_axis];
  const int64_t after = pads[2 + image_axis];
  const int64_t room = before + size + after - (window - 1) * dilation;
  op.Require(room > 0, "the window is larger than the image");
  const int64_t count = (room - 1) / stride + 1;
  const Value offsets =
      IntTable(op.builder(), window, [&](int64_t i) { return i * dilation; });
  const Value starts =
      IntTable(op.builder(), count, [&](int64_t i) { return i * stride; });
  return {before, after, count, Unsqueeze(offsets, 1) + starts};
}

void LowerUnfold(PaddleOp& op) {
  Value x = op.Input("x");
  if (!op.RequireRank(x, 4, 4)) return;
  for (const int64_t axis : {3, 2}) {
    const Patches patches = ReadPatches(op, axis - 2, x.dim(axis));
    x = Gather(PadAxis(x, axis, patches.before, patches.after), patches.indices,
               axis);
  }
  op.Set(MergeAxes(MergeAxes(MoveAxis(x, 4, 3), 4, 6), 1, 4));
}

void LowerFold(PaddleOp& op) {
  Value x = op.Input("x");
  const Ints sizes = op.Sizes("output_sizes", 2);
  const Ints window = op.Sizes("kernel_sizes", 2);
  const std::array patches = {ReadPatches(op, 0, sizes[0]),
                              ReadPatches(op, 1, sizes[1])};
  x = ReplaceAxes(x, 1, 3,
                  {x.dim(1) / (window[0] * window[1]), window[0], window[1],
                   patches[0].count, patches[1].count});
  x = MoveAxis(x, 3, 4);
  for (const int64_t axis : {2, 3}) {
    if (!op.ok()) return;
    const Patches& along = patches[axis - 2];
    Shape shape = x.shape();
    shape.erase(shape.begin() + axis);
    shape[axis] = along.before + sizes[axis - 2] + along.after;
    x = Emit("scatter",
             {Fill(op.builder(), x.dtype(), shape, 0), along.indices, x},
             {{"axis", axis}, {"mode", "add"}});
    x = Slice(x, axis, along.before, sizes[axis - 2]);
  }
  op.Set(x);
}

}  // namespace

std::vector<Lowering> RearrangeLowerings() {
  return {
      {"flip,reverse(x axis)", "flip,reverse(axis=axis|dims)", LowerFlip},
      {"roll(x shifts)", "roll(axis=axis|dims)", LowerRoll},
      {"repeat_interleave,repeat_interleave_with_tensor_index(x repeats)",
       "repeat_interleave(axis=dim)", LowerRepeatInterleave},
      {"pixel_shuffle(x)", "pixel_shuffle", LowerOnImages<PixelShuffle>},
      {"pixel_unshuffle(x)", "pixel_unshuffle", LowerOnImages<PixelUnshuffle>},
      {"channel_shuffle,shuffle_channel(x groups=groups|group)",
       "channel_shuffle,shuffle_channel(groups=groups|group)",
       LowerOnImages<ChannelShuffle>},
      {"temporal_shift(x)", "temporal_shift", LowerOnImages<TemporalShift>},
      {"unfold(x)", "unfold -> Y", LowerUnfold},
      {"fold(x)", "fold -> Y", LowerFold},
  };
}

}  // namespace regatta::ops::lowering
