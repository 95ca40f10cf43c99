#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// How one axis is resized. Positions are worked out in float, as Paddle does,
// since rounding decides which neighbour is nearest.
struct Resize {
  int64_t axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  float ratio = 0;
  bool align_corners = false;

  // Where result `i` lies in the input, measured from pixels' centres or not.
  float Position(int64_t i, bool centred) const {
    const auto index = static_cast<float>(i);
    return centred ? ratio * (index + 0.5F) - 0.5F : ratio * index;
  }
  int64_t Inside(float position) const {
    return static_cast<int64_t>(
        std::clamp<double>(position, 0, static_cast<double>(from - 1)));
  }
};

Value Nearest(Value x, const Resize& resize) {
  const auto source = [&](int64_t i) {
    const float position = resize.Position(i, false);
    return resize.Inside(resize.align_corners ? std::round(position)
                                              : position);
  };
  // A plain repeat needs no indices, and fuses with its neighbours.
  const int64_t times = resize.to / resize.from;
  bool repeats = resize.to % resize.from == 0;
  for (int64_t i = 0; repeats && i < resize.to; ++i)
    repeats = source(i) == i / times;
  return repeats ? Repeat(x, resize.axis, times)
                 : Take(x, resize.axis, resize.to, source);
}

// Sums the `reach` inputs on each side of a position, weighted by distance.
Value Blend(Value x, const Resize& resize, int reach,
            absl::FunctionRef<float(int64_t)> position,
            double (*weight)(double distance)) {
  std::optional<Value> sum;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const auto tap = [&](int64_t i) {
      return std::floor(position(i)) + static_cast<float>(offset);
    };
    const Value weights = FloatTable(
        x.builder(), x.dtype(), resize.to,
        [&](int64_t i) { return weight(std::abs(position(i) - tap(i))); });
    const Value term = Take(x, resize.axis, resize.to,
                            [&](int64_t i) { return resize.Inside(tap(i)); }) *
                       AlongAxis(weights, resize.axis, x.rank());
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(x);
}

double LinearWeight(double distance) { return 1 - distance; }

// Keys's cubic kernel, with Paddle's coefficient.
double CubicWeight(double distance) {
  constexpr double kA = -0.75;
  if (distance <= 1)
    return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return kA * (((distance - 5) * distance + 8) * distance - 4);
}

// A scale for each image axis, or none. Paddle 1 writes 0 for none.
std::vector<double> ReadScales(PaddleOp& op, int64_t count) {
  std::vector<double> scales = op.FloatList("scale");
  if (scales.empty() || scales[0] <= 0) return {};
  if (scales.size() == 1) scales.assign(count, scales[0]);
  const auto fits = [](double scale) {
    return scale > 0 && scale <= kMaxTableSize;
  };
  if (std::ssize(scales) < count || !absl::c_all_of(scales, fits))
    op.Refuse("scale");
  return op.ok() ? scales : std::vector<double>();
}

// A list of sizes overrides all else; then come `out_size`, the scale and the
// attributes, in that order.
std::vector<Resize> ReadResizes(PaddleOp& op, Value x) {
  const int64_t count = x.rank() - 2;
  const int64_t first = op.ChannelsLast() ? 1 : 2;
  Ints sizes = {op.Int("out_d"), op.Int("out_h"), op.Int("out_w")};
  sizes.erase(sizes.begin(), sizes.end() - count);
  op.Ignore({"scale", "out_size"});
  const bool listed = op.Has("size_tensor");
  const std::vector<double> scales =
      listed ? std::vector<double>() : ReadScales(op, count);
  for (int64_t i = 0; i < count && !scales.empty(); ++i) {
    const double size = static_cast<double>(x.dim(first + i)) * scales[i];
    sizes[i] = static_cast<int64_t>(std::min(size, 0x1p62));
  }
  if (listed || op.Has("out_size"))
    sizes = op.Sizes(listed ? "size_tensor" : "out_size", count);
  const bool align_corners = op.Bool("align_corners", true);
  std::vector<Resize> resizes;
  for (int64_t i = 0; i < count; ++i) {
    Resize resize = {first + i, x.dim(first + i), sizes[i], 0, align_corners};
    op.Require(resize.from > 0 && resize.to > 0 && resize.to <= kMaxTableSize,
               "the size of the input or the output is out of range");
    const auto from = static_cast<float>(resize.from);
    const auto to = static_cast<float>(resize.to);
    const float plain =
        scales.empty() ? from / to : static_cast<float>(1 / scales[i]);
    // A single result is the first input, except in a line or a volume.
    if (resize.to > 1 || (count != 2 && !align_corners)) {
      resize.ratio = align_corners ? (from - 1) / (to - 1) : plain;
    }
    resizes.push_back(resize);
  }
  return resizes;
}

void LowerInterpolate(PaddleOp& op) {
  Value x = op.Input("x");
  if (!op.RequireRank(x, 3, 5)) return;
  const std::vector<Resize> resizes = ReadResizes(op, x);
  const std::string_view method =
      op.Choice("interp_method",
                {"bilinear", "linear", "trilinear", "nearest", "bicubic"});
  const bool half_pixel = op.Int("align_mode", 1) == 0;
  if (!op.ok()) return;
  const bool unchanged = absl::c_all_of(
      resizes, [](const Resize& resize) { return resize.from == resize.to; });
  for (const Resize& resize : resizes) {
    if (unchanged || (resize.from == resize.to && resize.ratio == 1)) continue;
    const bool centred =
        !resize.align_corners && (half_pixel || method == "bicubic");
    const auto position = [&](int64_t i) {
      return resize.Position(i, centred);
    };
    if (method == "nearest") {
      x = Nearest(x, resize);
    } else if (method == "bicubic") {
      x = Blend(x, resize, 2, position, CubicWeight);
    } else {
      x = Blend(x, resize, 1, position, LinearWeight);
    }
  }
  op.Set(x);
}

}  // namespace

std::vector<Lowering> ResizeLowerings() {
  return {
      {"nearest_interp,linear_interp,bilinear_interp,trilinear_interp,"
       "bicubic_interp(x out_size size_tensor scale_tensor)",
       "nearest_interp,linear_interp,bilinear_interp,trilinear_interp,"
       "bicubic_interp,nearest_interp_v2,linear_interp_v2,bilinear_interp_v2,"
       "trilinear_interp_v2,bicubic_interp_v2(data_format=data_layout)",
       LowerInterpolate},
  };
}

}  // namespace regatta::ops::lowering
