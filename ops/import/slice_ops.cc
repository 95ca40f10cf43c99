#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/op_desc.h"
#include "ops/import/array_ops.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/slice_bounds.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// The indices start + i * step along an axis, for i below size.
struct Range {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t size = 0;
  int64_t step = 1;

  // In place of `start`, a vector of one index that depends on the data.
  std::optional<Value> index;
  bool from_end = false;
};

// As Python reads start:end:step for a list of this length.
Range ResolveRange(int64_t axis, int64_t length, int64_t start, int64_t end,
                   int64_t step) {
  const int64_t low = step > 0 ? 0 : -1;
  const auto place = [&](int64_t index) {
    return std::clamp(index < 0 ? index + length : index, low, low + length);
  };
  step = std::clamp(step, -length - 1, length + 1);
  start = place(start);
  const int64_t span = step > 0 ? place(end) - start : start - place(end);
  const int64_t size = span <= 0 ? 0 : (span - 1) / std::abs(step) + 1;
  return {axis, start, size, step};
}

std::vector<Range> ReadRanges(PaddleOp& op, Value x, const Ints& dropped) {
  op.Ignore({"infer_flags"});  // Which bounds were unknown when it was saved.
  const Ints axes = op.Axes("axes", x.rank());
  const auto [starts, ends, indices] = ReadSliceBounds(op, axes, dropped);
  Ints steps = op.IntList("steps");
  if (steps.empty()) steps.assign(axes.size(), 1);
  op.Require(starts.size() == axes.size() && ends.size() == axes.size() &&
                 steps.size() == axes.size(),
             "it needs one start, end and step for each axis");
  op.Require(!absl::c_linear_search(steps, 0), "a step is 0");
  std::vector<Range> ranges;
  for (size_t i = 0; i < axes.size() && op.ok(); ++i) {
    const int64_t length = x.dim(axes[i]);
    // x[i] is saved as i:i+1, even if i turns out to be -1. Paddle then reads
    // the last element, but writes nothing.
    const bool is_dropped = absl::c_linear_search(dropped, axes[i]);
    const bool is_last = starts[i] == -1 && ends[i] == 0 && is_dropped &&
                         !op.type().starts_with("set_value");
    ranges.push_back(ResolveRange(axes[i], length, starts[i],
                                  is_last ? length : ends[i], steps[i]));
    ranges.back().index = indices[i];
    ranges.back().from_end = is_dropped;
  }
  return ranges;
}

Value SliceRange(Value x, const Range& range) {
  if (range.index) {
    return Emit("gather", {x, *range.index},
                {{"axis", range.axis}, {"from_end", range.from_end}});
  }
  return Slice(x, range.axis, range.start, range.size, range.step);
}

// `shape` without the `dropped` axes, and with a 1 before each `added` one.
Shape IndexedShape(PaddleOp& op, const Shape& shape, const Ints& dropped,
                   const Ints& added) {
  Shape indexed;
  size_t next = 0;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    for (; next < added.size() && added[next] <= axis; ++next)
      indexed.push_back(1);
    if (absl::c_linear_search(dropped, axis)) {
      op.Require(shape[axis] == 1, "an index is out of range");
    } else {
      indexed.push_back(shape[axis]);
    }
  }
  indexed.insert(indexed.end(), added.size() - next, 1);
  return indexed;
}

void LowerSlice(PaddleOp& op) {
  const std::vector<std::string>& vars = op.desc().Input("Input");
  if (!vars.empty() && op.walker().IsArray(vars[0])) {
    LowerSliceOfArray(op);
    return;
  }
  Value x = op.Input("x");
  const Ints dropped = op.Axes("decrease_axis", x.rank());
  for (const Range& range : ReadRanges(op, x, dropped))
    x = SliceRange(x, range);
  op.Set(Reshape(x, IndexedShape(op, x.shape(), dropped, {})));
}

// A copy of `x` that has `part` in the given range.
Value Overwrite(Value x, const Range& range, Value part) {
  if (range.index) {
    // As above, Paddle writes nothing at -1.
    part =
        Where(Reshape(Equal(*range.index, -1), {}), SliceRange(x, range), part);
    return Emit("scatter", {x, *range.index, part},
                {{"axis", range.axis},
                 {"mode", "overwrite"},
                 {"from_end", range.from_end}});
  }
  if (range.step != 1 && range.size > 1) {
    const Value indices = IntTable(x.builder(), range.size, [&](int64_t i) {
      return range.start + i * range.step;
    });
    return Emit("scatter", {x, indices, part},
                {{"axis", range.axis}, {"mode", "overwrite"}});
  }
  const int64_t end = range.start + range.size;
  const int64_t rest = x.dim(range.axis) - end;
  Values parts;
  if (range.start > 0) parts.push_back(Slice(x, range.axis, 0, range.start));
  parts.push_back(part);
  if (rest > 0) parts.push_back(Slice(x, range.axis, end, rest));
  return Concat(parts, range.axis);
}

Value ReadNewValue(PaddleOp& op, DataType dtype) {
  op.Ignore({"dtype", "shape", "values"});
  if (op.IsTensor("values")) return Cast(op.Input("values"), dtype);
  const Value values = op.Numbers("values", dtype);
  return values.num_elements() == 1 ? values
                                    : Reshape(values, op.IntList("shape"));
}

void LowerSetValue(PaddleOp& op) {
  const Value x = op.Input("x");
  const Ints dropped = op.Axes("decrease_axes", x.rank());
  const std::vector<Range> ranges = ReadRanges(op, x, dropped);
  // Each is the previous one, cut by one more range.
  Values nested = {x};
  for (const Range& range : ranges)
    nested.push_back(SliceRange(nested.back(), range));
  const Shape& part_shape = nested.back().shape();
  if (NumElements(part_shape) == 0) {
    op.Ignore({"none_axes"});
    ReadNewValue(op, x.dtype());
    op.Set(x);
    return;
  }
  const Shape target =
      IndexedShape(op, part_shape, dropped, op.IntList("none_axes"));

  Value part = ReadNewValue(op, x.dtype());
  if (part.rank() > std::ssize(target)) {
    part = ReplaceAxes(part, 0, part.rank() - std::ssize(target), {});
  }
  part = Reshape(Broadcast(part, target), part_shape);
  for (size_t i = ranges.size(); i-- > 0;) {
    part = Overwrite(nested[i], ranges[i], part);
  }
  op.Set(part);
}

// A size of -1 takes all that follows the offset.
void LowerCrop(PaddleOp& op) {
  Value x = op.Input("x");
  const int64_t rank = x.rank();
  const Ints offsets = op.Sizes("offsets", rank, 0);
  Ints sizes = op.Sizes("shape", rank, -1);
  if (const auto like = op.OptionalInput("y");
      like && op.RequireRank(*like, rank, rank)) {
    sizes = like->shape();
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size =
        sizes[axis] < 0 ? x.dim(axis) - offsets[axis] : sizes[axis];
    x = Slice(x, axis, offsets[axis], size);
  }
  op.Set(x);
}

}  // namespace

std::vector<Lowering> SliceLowerings() {
  return {
      {"slice(x starts ends)", "slice(x=Input)", LowerSlice},
      {"strided_slice(x starts ends steps)",
       "strided_slice(x=Input steps=strides)", LowerSlice},
      {"set_value(x starts ends steps)",
       "set_value(x=Input values=ValueTensor|values|fp32_values|fp64_values|"
       "fp16_values|int32_values|int64_values|bool_values)",
       LowerSetValue},
      {"set_value_with_tensor(x values starts ends steps)", "", LowerSetValue},
      {"crop(x shape offsets)", "crop,crop_tensor", LowerCrop},
  };
}

}  // namespace regatta::ops::lowering
