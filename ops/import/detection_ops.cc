#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// As in Paddle, no gradient passes through the coordinates of a box.

Value Vector(Value like, const std::vector<double>& numbers) {
  return FloatTable(like.builder(), like.dtype(), std::ssize(numbers),
                    [&](int64_t i) { return numbers[i]; });
}

// [rows, columns, 2]: each cell's column and row.
Value CellCoordinates(Value like, int64_t rows, int64_t columns) {
  const Shape shape = {rows, columns};
  const Value across = Broadcast(Iota(like.builder(), columns), shape);
  const Value down = Broadcast(Unsqueeze(Iota(like.builder(), rows), 1), shape);
  return Cast(Stack({across, down}, 2), like.dtype());
}

void LowerYoloBox(PaddleOp& op) {
  const Value x = StopGradient(op.Input("x"));
  const Value sizes = op.Numbers("anchors", x.dtype());
  const int64_t anchors = sizes.num_elements() / 2;
  const int64_t classes = op.Size("class_num");
  const bool iou_aware = op.Bool("iou_aware");
  const double iou_share = op.Float("iou_aware_factor", 0.5);
  if (!op.RequireRank(x, 4, 4)) return;
  // All below are [batch, anchors, rows, columns, something].
  const int64_t skipped = iou_aware ? anchors : 0;
  const Value entries =
      MoveAxis(SplitAxis(Slice(x, 1, skipped, x.dim(1) - skipped), 1,
                         {anchors, 5 + classes}),
               2, 4);
  Value confidence = Sigmoid(Slice(entries, 4, 4, 1));
  if (iou_aware) {
    const Value iou =
        Pow(Sigmoid(Unsqueeze(Slice(x, 1, 0, anchors), 4)), iou_share);
    confidence = Pow(confidence, 1 - iou_share) * iou;
  }
  const Value image =
      SplitAxis(Slice(Cast(op.Input("img_size"), x.dtype()), 1, 1, 2, -1), 1,
                {1, 1, 1, 2});
  const Value cell = image / Vector(x, {static_cast<double>(x.dim(3)),
                                        static_cast<double>(x.dim(2))});
  const double scale = op.Float("scale_x_y", 1);
  const Value within =
      Sigmoid(Slice(entries, 4, 0, 2)) * scale - (scale - 1) / 2;
  const Value centre = (CellCoordinates(x, x.dim(2), x.dim(3)) + within) * cell;
  const Value growth = Exp(Slice(entries, 4, 2, 2));
  const Value half = growth * Reshape(sizes, {anchors, 1, 1, 2}) * cell /
                     (2 * op.Float("downsample_ratio", 32));
  Value low = centre - half;
  Value high = centre + half;
  if (op.Bool("clip_bbox", true)) {
    low = Max(low, 0);
    high = Min(high, image - 1);
  }
  const Value unsure = Less(confidence, op.Float("conf_thresh", 0.01));
  const Value scores = Sigmoid(Slice(entries, 4, 5, classes)) * confidence;
  op.Set(MergeAxes(Where(unsure, 0, Concat({low, high}, 4)), 1, 4));
  op.Set(MergeAxes(Where(unsure, 0, scores), 1, 4), 1);
}

// The distinct aspect ratios, starting with 1.
std::vector<double> ReadAspectRatios(PaddleOp& op) {
  const bool flip = op.Bool("flip", true);
  std::vector<double> ratios = {1};
  for (const double ratio : op.FloatList("aspect_ratios")) {
    if (!op.Require(ratios.size() < 1024, "it has too many aspect ratios"))
      break;
    if (absl::c_any_of(
            ratios, [&](double seen) { return std::abs(seen - ratio) < 1e-6; }))
      continue;
    ratios.push_back(ratio);
    if (flip) ratios.push_back(1 / ratio);
  }
  return ratios;
}

// The width and the height of each of a cell's boxes.
std::vector<double> ReadPriorSizes(PaddleOp& op) {
  const std::vector<double> least = op.FloatList("min_sizes");
  const std::vector<double> most = op.FloatList("max_sizes");
  const std::vector<double> ratios = ReadAspectRatios(op);
  const size_t large_after =
      op.Bool("min_max_aspect_ratios_order") ? 0 : ratios.size() - 1;
  op.Require(
      least.size() <= 1024 && (most.empty() || most.size() == least.size()),
      "'min_sizes' is too long, or does not match 'max_sizes'");
  std::vector<double> sizes;
  for (size_t i = 0; i < least.size() && op.ok(); ++i) {
    for (size_t j = 0; j < ratios.size(); ++j) {
      sizes.push_back(least[i] * std::sqrt(ratios[j]));
      sizes.push_back(least[i] / std::sqrt(ratios[j]));
      if (j == large_after && !most.empty())
        sizes.insert(sizes.end(), 2, std::sqrt(least[i] * most[i]));
    }
  }
  return sizes;
}

void LowerPriorBox(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value image = op.Input("image");
  const auto extent = [&](Value images) {
    return Vector(x, {static_cast<double>(images.dim(3)),
                      static_cast<double>(images.dim(2))});
  };
  const Value bounds = extent(image);
  const std::vector<double> given = {op.Float("step_w"), op.Float("step_h")};
  const Value step =
      given[0] == 0 || given[1] == 0 ? bounds / extent(x) : Vector(x, given);
  const Value centre = Unsqueeze(
      (CellCoordinates(x, x.dim(2), x.dim(3)) + op.Float("offset", 0.5)) * step,
      2);
  const std::vector<double> sizes = ReadPriorSizes(op);
  const Value half = Reshape(Vector(x, sizes), {std::ssize(sizes) / 2, 2}) / 2;
  const Value boxes =
      Concat({(centre - half) / bounds, (centre + half) / bounds}, 3);
  op.Set(op.Bool("clip", true) ? Clamp(boxes, 0, 1) : boxes);
  op.Set(Broadcast(op.Numbers("variances", x.dtype()), boxes.shape()), 1);
}

// The first and the last two of four coordinates.
std::pair<Value, Value> Halves(Value boxes) {
  const int64_t last = boxes.rank() - 1;
  return {Slice(boxes, last, 0, 2), Slice(boxes, last, 2, boxes.dim(-1) - 2)};
}

void LowerBoxCoder(PaddleOp& op) {
  const Value target = StopGradient(op.Input("target_box"));
  const bool encode =
      op.Choice("code_type", {"encode_center_size", "decode_center_size"}) ==
      "encode_center_size";
  const bool prior_by_row = op.Axis("axis", 2, 0) == 1 && !encode;
  const auto align = [&](Value priors) {
    return prior_by_row ? Unsqueeze(priors, 1) : priors;
  };
  // Boxes in pixels include their last row and column.
  const double extra = op.Bool("box_normalized", true) ? 0 : 1;
  Value variance = op.Numbers("variance", target.dtype());
  if (variance.num_elements() == 0) variance = target.Like(1);
  if (const std::optional<Value> given = op.OptionalInput("prior_box_var"))
    variance = align(StopGradient(*given));

  const auto [prior_low, prior_high] =
      Halves(align(StopGradient(op.Input("prior_box"))));
  const Value prior_size = prior_high - prior_low + extra;
  const Value prior_centre = prior_low + prior_size / 2;
  if (encode) {
    const auto [low, high] = Halves(Unsqueeze(target, 1));
    op.Set(Concat({((low + high) / 2 - prior_centre) / prior_size,
                   Log(Abs((high - low + extra) / prior_size))},
                  2) /
           variance);
    return;
  }
  const auto [shift, growth] = Halves(target * variance);
  const Value centre = shift * prior_size + prior_centre;
  const Value half = Exp(growth) * prior_size / 2;
  op.Set(Concat({centre - half, centre + half - extra}, 2));
}

// Along one image axis, the pixels that each of a box's bins reads, and their
// weights: both [boxes, bins, taps].
std::pair<Value, Value> RoiTaps(Value begin, Value length, int64_t bins,
                                int64_t samples, int64_t size) {
  const Value fractions = FloatTable(
      begin.builder(), begin.dtype(), bins * samples, [&](int64_t i) {
        return (static_cast<double>(i) + 0.5) /
               static_cast<double>(bins * samples);
      });
  const Value position =
      SplitAxis(begin + length * fractions, 1, {bins, samples});
  const Value above = LessEqual(-1, position);
  const Value valid =
      And(above, LessEqual(position, static_cast<double>(size)));
  const auto last = static_cast<double>(size - 1);
  const Value inside = Clamp(Where(valid, position, 0), 0, last);
  const Value low = Floor(inside);
  const Value share = Cast(valid, begin.dtype()) / static_cast<double>(samples);
  const Value far = (inside - low) * share;
  return {Cast(Concat({low, Min(low + 1, last)}, 2), DataType::kInt64),
          Concat({share - far, far}, 2)};
}

void LowerRoiAlign(PaddleOp& op) {
  const Value x = op.Input("x");
  // Otherwise each box has its own number of samples.
  if (op.Int("sampling_ratio", -1) <= 0) op.Refuse("sampling_ratio");
  const int64_t samples = op.Size("sampling_ratio");
  const bool aligned = op.Bool("aligned");
  const auto [low, high] =
      Halves(StopGradient(op.Input("boxes")) * op.Float("spatial_scale", 1) -
             (aligned ? 0.5 : 0));
  const Value length = aligned ? high - low : Max(high - low, 1);
  const auto taps = [&](int64_t coordinate, std::string_view bins) {
    const Value begin = Slice(low, 1, coordinate, 1);
    return RoiTaps(begin, Slice(length, 1, coordinate, 1), op.Size(bins),
                   samples, x.dim(3 - coordinate));
  };
  const auto [rows, row_weights] = taps(1, "pooled_height");
  const auto [columns, column_weights] = taps(0, "pooled_width");

  const Value ends = Emit(
      "cumsum", {Cast(op.Input("boxes_num"), DataType::kInt64)}, {{"axis", 0}});
  const Value numbers = Unsqueeze(Iota(op.builder(), low.dim(0)), 1);
  const Value images =
      Unsqueeze(Sum(Cast(LessEqual(ends, numbers), DataType::kInt64), {1}), 2);
  // These broadcast to [boxes, row bins, row taps, column bins, column taps].
  const auto by_row = [](Value all) { return ReplaceAxes(all, 3, 3, {1, 1}); };
  const auto by_column = [](Value all) {
    return ReplaceAxes(all, 1, 1, {1, 1});
  };
  const Value starts = by_row((images * static_cast<double>(x.dim(2)) + rows) *
                              static_cast<double>(x.dim(3)));
  const Value index = starts + by_column(columns);
  const Value pixels = Gather(MergeAxes(MoveAxis(x, 1, 3), 0, 3), index, 0);
  const Value down = by_row(row_weights);
  const Value weights = Unsqueeze(down * by_column(column_weights), 5);
  op.Set(MoveAxis(
      Emit("reduce_sum", {pixels * weights}, {{"axes", Ints{2, 4}}}), 3, 1));
}

}  // namespace

std::vector<Lowering> DetectionLowerings() {
  return {
      {"yolo_box(x img_size)", "yolo_box -> Boxes Scores", LowerYoloBox},
      {"prior_box(x image)", "prior_box(x=Input) -> Boxes Variances",
       LowerPriorBox},
      {"box_coder(prior_box prior_box_var target_box)",
       "box_coder -> OutputBox", LowerBoxCoder},
      {"roi_align(x boxes boxes_num)",
       "roi_align(boxes=ROIs boxes_num=RoisNum)", LowerRoiAlign},
  };
}

}  // namespace regatta::ops::lowering
