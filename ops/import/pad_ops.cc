#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <vector>

#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// The index whose element shows at position `i` of an axis of this size.
int64_t SourceIndex(std::string_view mode, int64_t i, int64_t size) {
  if (mode == "circular") return (i % size + size) % size;
  if (mode == "reflect") return size - 1 - std::abs(size - 1 - std::abs(i));
  return std::clamp<int64_t>(i, 0, size - 1);
}

// `pads` holds before and after for each axis. A negative one crops.
Value PadWithNumber(PaddleOp& op, Value x, const Ints& pads) {
  const int64_t rank = std::ssize(pads) / 2;
  Ints before;
  Ints after;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t cut_before = std::max<int64_t>(-pads[2 * axis], 0);
    const int64_t cut_after = std::max<int64_t>(-pads[2 * axis + 1], 0);
    x = Slice(x, axis, cut_before, x.dim(axis) - cut_before - cut_after);
    before.push_back(pads[2 * axis] + cut_before);
    after.push_back(pads[2 * axis + 1] + cut_after);
  }
  return Emit(
      "pad", {x},
      {{"before", before}, {"after", after}, {"value", op.Float("pad_value")}});
}

void LowerPad(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(PadWithNumber(
      op, x, op.Sizes("paddings", 2 * x.rank(), -PaddleOp::kMaxSize)));
}

// pad3d lists its axes from the last to the first, and pad2d in order.
void LowerImagePad(PaddleOp& op) {
  Value x = op.Input("x");
  const int64_t count = op.type() == "pad3d" ? 3 : 2;
  const Ints given = op.Sizes("paddings", 2 * count, -PaddleOp::kMaxSize);
  const int64_t first = op.ChannelsLast() ? 1 : 2;
  const std::string_view mode = op.Choice(
      "mode", {"constant", "reflect", "replicate", "edge", "circular"});
  if (!op.RequireRank(x, count + 2, count + 2)) return;
  Ints pads(2 * x.rank(), 0);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = first + (count == 3 ? count - 1 - i : i);
    pads[2 * axis] = given[2 * i];
    pads[2 * axis + 1] = given[2 * i + 1];
  }
  if (mode == "constant") {
    op.Set(PadWithNumber(op, x, pads));
    return;
  }
  op.Ignore({"pad_value"});
  for (int64_t axis = first; axis < first + count; ++axis) {
    const int64_t before = pads[2 * axis];
    const int64_t after = pads[2 * axis + 1];
    const int64_t size = x.dim(axis);
    if (before == 0 && after == 0) continue;
    if (!op.Require(size > (mode == "reflect" ? std::max(before, after) : 0),
                    "the input is too small for this padding")) {
      return;
    }
    x = Take(x, axis, before + size + after,
             [&](int64_t i) { return SourceIndex(mode, i - before, size); });
  }
  op.Set(x);
}

}  // namespace

std::vector<Lowering> PadLowerings() {
  return {
      {"pad(x pad_value)", "pad", LowerPad},
      {"pad3d(x paddings)", "pad2d,pad3d(pad_value=pad_value|value)",
       LowerImagePad},
  };
}

}  // namespace regatta::ops::lowering
