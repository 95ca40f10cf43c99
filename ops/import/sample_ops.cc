#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// From [-1, 1] to pixels, brought inside the image as `padding` says.
Value ToPixels(Value unit, double size, bool align_corners,
               std::string_view padding) {
  const double margin = align_corners ? 0 : 0.5;
  const double span = size - 1 + 2 * margin;
  Value position = (unit + 1) * (span / 2) - margin;
  if (padding == "zeros") return position;
  if (padding == "reflection" && span > 0) {
    const Value folded = Binary("mod", Abs(position + margin), 2 * span);
    position = Min(folded, 2 * span - folded) - margin;
  }
  return Clamp(position, 0, size - 1);
}

// The pixels at whole `positions`, one for each image axis, or zero outside the
// image. `x` is [N, C, image...], and positions are [N, 1, points].
Value SamplePixels(Value x, const Values& positions) {
  Value index = Fill(x.builder(), DataType::kInt64, {}, 0);
  Value inside = Fill(x.builder(), DataType::kBool, {}, 1);
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const auto size = static_cast<double>(x.dim(2 + i));
    const Value above = LessEqual(0, positions[i]);
    const Value valid = And(above, Less(positions[i], size));
    index =
        index * size + Cast(Where(valid, positions[i], 0), DataType::kInt64);
    inside = And(inside, valid);
  }
  const Value flat = MergeAxes(x, 2, x.rank());
  index = Broadcast(index, {x.dim(0), x.dim(1), index.dim(-1)});
  return Where(inside, GatherElements(flat, index, 2), 0);
}

// The same at any positions, from the corners around each.
Value SampleLinearly(Value x, const Values& positions) {
  Values floors;
  for (const Value position : positions) floors.push_back(Floor(position));
  std::optional<Value> sum;
  for (size_t corner = 0; corner < size_t{1} << positions.size(); ++corner) {
    Values whole;
    Value weight = x.Like(1);
    for (size_t i = 0; i < positions.size(); ++i) {
      const bool is_far = ((corner >> i) & 1) != 0;
      const Value fraction = positions[i] - floors[i];
      whole.push_back(is_far ? floors[i] + 1 : floors[i]);
      weight = weight * (is_far ? fraction : 1 - fraction);
    }
    const Value term = SamplePixels(x, whole) * weight;
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(x);
}

void LowerGridSample(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value grid = op.Input("grid");
  const bool nearest = op.Choice("mode", {"bilinear", "nearest"}) == "nearest";
  const std::string_view padding =
      op.Choice("padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = op.Bool("align_corners", true);
  const int64_t count = x.rank() - 2;
  if (!op.RequireRank(x, 4, 5) || !op.RequireRank(grid, x.rank(), x.rank()) ||
      !op.Require(grid.dim(-1) == count,
                  "the grid needs a coordinate for each image axis")) {
    return;
  }
  const Value points = Unsqueeze(MergeAxes(grid, 1, count + 1), 1);
  Values positions;
  for (int64_t i = 0; i < count; ++i) {
    // The grid lists the last axis first.
    const Value position =
        ToPixels(Pick(points, 3, count - 1 - i),
                 static_cast<double>(x.dim(2 + i)), align_corners, padding);
    positions.push_back(nearest ? Unary("round", position) : position);
  }
  op.Set(SplitAxis(
      nearest ? SamplePixels(x, positions) : SampleLinearly(x, positions), 2,
      IntSpan(grid.shape()).subspan(1, count)));
}

void LowerAffineGrid(PaddleOp& op) {
  const Value theta = op.Input("theta");
  const bool align_corners = op.Bool("align_corners", true);
  const int64_t count = theta.dim(1);
  if (!op.Require(count == 2 || count == 3,
                  "'theta' must have two or three rows"))
    return;
  const Ints shape = op.Sizes("output_shape", count + 2, 0);
  const IntSpan image = IntSpan(shape).subspan(2);
  Values coordinates;
  for (int64_t axis = count - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(image[axis]);
    const Value ticks =
        FloatTable(op.builder(), theta.dtype(), image[axis], [&](int64_t i) {
          const auto twice = static_cast<double>(2 * i);
          return align_corners ? twice / std::max(size - 1, 1.0) - 1
                               : (twice + 1) / size - 1;
        });
    coordinates.push_back(Broadcast(AlongAxis(ticks, axis, count), image));
  }
  coordinates.push_back(Broadcast(theta.Like(1), image));
  const Value points = MergeAxes(Stack(coordinates, count), 0, count);
  op.Set(SplitAxis(Matmul(points, theta, false, true), 1, image));
}

// Where a deformable convolution's taps fall along one image axis before they
// move: [taps, rows, columns], for `count` results along that axis.
Value RegularTaps(PaddleOp& op, Value filter, int64_t axis, int64_t count) {
  const int64_t stride = op.Sizes("strides", 2)[axis];
  const int64_t dilation = op.Sizes("dilations", 2)[axis];
  const int64_t padding = op.Sizes("paddings", 2, 0)[axis];
  const int64_t width = filter.dim(3);
  const Value taps =
      IntTable(op.builder(), filter.dim(2) * width, [&](int64_t tap) {
        return (axis == 0 ? tap / width : tap % width) * dilation - padding;
      });
  const Value starts =
      IntTable(op.builder(), count, [&](int64_t i) { return i * stride; });
  const Value by_tap = AlongAxis(taps, 0, 3);
  return Cast(by_tap + AlongAxis(starts, 1 + axis, 3), filter.dtype());
}

// Samples each tap at its learned offset, and then multiplies by the filter.
void LowerDeformableConv(PaddleOp& op) {
  op.Ignore({"im2col_step"});  // How many images Paddle unfolds at once.
  const Value x = op.Input("x");
  const Value offset = op.Input("offset");
  const Value filter = op.Input("filter");
  const int64_t sets = op.Size("deformable_groups");
  const int64_t groups = op.Size("groups");
  if (!op.RequireRank(x, 4, 4) || !op.RequireRank(offset, 4, 4) ||
      !op.RequireRank(filter, 4, 4))
    return;
  const int64_t batch = x.dim(0);
  const int64_t taps = filter.dim(2) * filter.dim(3);
  // Each set of channels that shares offsets is sampled as an image of its own.
  const auto by_set = [&](Value all, IntSpan rest) {
    Ints sizes = {sets};
    sizes.insert(sizes.end(), rest.begin(), rest.end());
    return MergeAxes(SplitAxis(all, 1, sizes), 0, 2);
  };
  const auto as_points = [](Value by_tap) {
    return Unsqueeze(MergeAxes(by_tap, 1, 4), 1);
  };
  const Value moves = by_set(offset, {taps, 2});
  Values positions;
  for (const int64_t axis : {0, 1}) {
    const Value regular = RegularTaps(op, filter, axis, offset.dim(2 + axis));
    positions.push_back(as_points(Pick(moves, 2, axis) + regular));
  }
  Value samples = SampleLinearly(by_set(x, {x.dim(1) / sets}), positions);
  if (const std::optional<Value> mask = op.OptionalInput("mask")) {
    samples = samples * as_points(by_set(*mask, {taps}));
  }
  const int64_t depth = filter.dim(1) * taps;
  const int64_t outputs = filter.dim(0);
  const Value columns =
      Reshape(samples, {batch, groups, depth, offset.dim(2) * offset.dim(3)});
  const Value rows = Reshape(filter, {groups, outputs / groups, depth});
  op.Set(Reshape(Matmul(rows, columns),
                 {batch, outputs, offset.dim(2), offset.dim(3)}));
}

}  // namespace

std::vector<Lowering> SampleLowerings() {
  return {
      {"grid_sample(x grid)", "grid_sampler -> Output", LowerGridSample},
      {"affine_grid(theta output_shape)", "affine_grid -> Output",
       LowerAffineGrid},
      {"deformable_conv(x offset filter mask)",
       "deformable_conv,deformable_conv_v1(x=Input) -> Output",
       LowerDeformableConv},
  };
}

}  // namespace regatta::ops::lowering
