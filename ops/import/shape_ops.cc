#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/selected_rows.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// 0 copies the input's size, and one -1 takes what is left.
void LowerReshape(PaddleOp& op) {
  const Value x = op.Input("x");
  SelectedRows& selected = op.builder().selected();
  Ints wanted = op.IntList("shape");
  std::optional<int64_t> rows_axis = selected.ResolveSize(wanted);
  const std::optional<Selection> rows = selected.Find(x.id());
  Shape shape = wanted;
  std::optional<size_t> open;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1 && !open) {
      open = axis;
      shape[axis] = 1;
    } else if (shape[axis] == 0 && x.num_elements() != 0 &&
               axis < x.shape().size()) {
      shape[axis] = x.shape()[axis];
      if (rows && std::cmp_equal(rows->axis, axis)) rows_axis = rows->axis;
    }
  }
  const bool valid = CheckShape(shape).ok();
  if (valid && open && NumElements(shape) != 0) {
    shape[*open] = x.num_elements() / NumElements(shape);
  } else if (valid && open && *open < x.shape().size()) {
    shape[*open] = x.shape()[*open];
  }
  if (!valid || NumElements(shape) != x.num_elements()) {
    op.builder().Fail(absl::StrCat("cannot reshape ", ShapeToString(x.shape()),
                                   " to [", absl::StrJoin(wanted, ", "), "]"));
  }
  if (!rows_axis && open) rows_axis = static_cast<int64_t>(*open);
  const Value result = Reshape(x, shape);
  selected.RequireRowsAlong(result.id(), rows_axis);
  op.Set(result);
}

void LowerFlatten(PaddleOp& op) {
  const Value x = AtLeastVector(op.Input("x"));
  const int64_t first = op.Axis("start_axis", x.rank(), 1);
  const int64_t last = op.Axis("stop_axis", x.rank(), 1);
  op.Set(MergeAxes(x, first, last + 1));
}

void LowerFlattenToMatrix(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t axis = op.Int("axis", 1);
  op.Set(MergeAxes(MergeAxes(x, axis, x.rank()), 0, axis));
}

// An axis whose size is not 1 stays.
void LowerSqueeze(PaddleOp& op) {
  const Value x = op.Input("x");
  const Ints axes = op.Axes("axis", x.rank());
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool listed = axes.empty() || absl::c_linear_search(axes, axis);
    if (!listed || x.dim(axis) != 1) shape.push_back(x.dim(axis));
  }
  op.Set(Reshape(x, shape));
}

// Each axis counts in the shape that those before it gave.
void LowerUnsqueeze(PaddleOp& op) {
  const Value x = op.Input("x");
  Shape shape = x.shape();
  for (int64_t axis : op.IntList("axis")) {
    const int64_t rank = std::ssize(shape);
    if (axis < 0) axis += rank + 1;
    if (!op.Require(axis >= 0 && axis <= rank && rank < kMaxRank,
                    "'axis' is out of range")) {
      return;
    }
    shape.insert(shape.begin() + axis, 1);
  }
  op.Set(Reshape(x, shape));
}

void LowerTranspose(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(Transpose(x, op.Axes("perm", x.rank())));
}

// -1 keeps the input's size.
void LowerExpand(PaddleOp& op) {
  const Value x = op.Input("x");
  Shape shape = op.IntList("shape");
  while (std::ssize(shape) < x.rank()) shape.insert(shape.begin(), -1);
  SelectedRows& selected = op.builder().selected();
  std::optional<int64_t> rows_axis = selected.ResolveSize(shape);
  const std::optional<Selection> rows = selected.Find(x.id());
  const int64_t added = std::ssize(shape) - x.rank();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[added + axis] != -1) continue;
    shape[added + axis] = x.dim(axis);
    if (rows && rows->axis == axis && !rows_axis) rows_axis = added + axis;
  }
  const Value result = Broadcast(x, shape);
  selected.RequireRowsAlong(result.id(), rows_axis);
  op.Set(result);
}

void LowerExpandAs(PaddleOp& op) {
  const Shape declared = op.IntList("target_shape");
  const std::optional<Value> y = op.OptionalInput("y");
  const Value x = Broadcast(op.Input("x"), y ? y->shape() : declared);
  op.Set(y ? WithRowsOf(x, *y) : x);
}

void LowerTile(PaddleOp& op) {
  Value x = op.Input("x");
  Ints times = op.IntList("repeat_times");
  op.builder().selected().ResolveSize(times);  // An old `expand` may have one.
  while (std::ssize(times) < x.rank()) times.insert(times.begin(), 1);
  x = ReplaceAxes(x, 0, 0, Ints(std::ssize(times) - x.rank(), 1));
  for (int64_t axis = 0; axis < std::ssize(times); ++axis) {
    x = x.dim(axis) == 1
            ? Repeat(x, axis, times[axis])
            : MergeAxes(Repeat(Unsqueeze(x, axis), axis, times[axis]), axis,
                        axis + 2);
  }
  op.Set(x);
}

void SetBroadcastList(PaddleOp& op, Values values) {
  const Shape shape = CommonShape(values);
  for (Value& value : values) value = Broadcast(value, shape);
  op.SetList(values);
}

void LowerBroadcastTensors(PaddleOp& op) {
  SetBroadcastList(op, op.Inputs("x"));
}

void LowerMeshgrid(PaddleOp& op) {
  Values axes = op.Inputs("x");
  for (int64_t i = 0; i < std::ssize(axes) && op.ok(); ++i) {
    axes[i] = AlongAxis(axes[i], i, std::ssize(axes));
  }
  SetBroadcastList(op, axes);
}

Value SizesOf(Value x) {
  ValueBuilder& builder = x.builder();
  return {builder, IsSelection(x) ? builder.selected().ShapeOf(x.id())
                                  : builder.IntVector(x.shape())};
}

Value CountOf(Value x) {
  return Emit("reduce_prod", {SizesOf(x)}, {{"axes", Ints{0}}});
}

void LowerShape(PaddleOp& op) {
  const Value sizes = SizesOf(op.Input("x"));
  op.Set(op.type() == "shape64" ? sizes : Cast(sizes, DataType::kInt32));
}

void LowerNumel(PaddleOp& op) { op.Set(CountOf(op.Input("x"))); }
void LowerIsEmpty(PaddleOp& op) { op.Set(Equal(CountOf(op.Input("x")), 0)); }

void LowerCopy(PaddleOp& op) {
  op.Ignore({"name", "col", "dst_place_type", "target"});
  op.SetList(op.List("x"));
}

void LowerDetach(PaddleOp& op) {
  Values values = op.List("x");
  for (Value& value : values) value = StopGradient(value);
  op.SetList(values);
}

// These write inputs and weights, which are bound before any op is lowered.
void LowerArgument(PaddleOp& op) {
  op.Ignore({"x", "col", "name", "shape", "dtype", "parameter_name",
             "is_parameter", "is_distributed", "need_clip"});
  if (const Values* bound = op.walker().Find(op.name())) op.SetList(*bound);
}

}  // namespace

std::vector<Lowering> ShapeLowerings() {
  return {
      {"reshape,legacy_reshape(x shape)", "reshape,reshape2", LowerReshape},
      {"view_shape(x shape=dims)", "view_shape(x=input shape=dims)",
       LowerReshape},
      {"flatten(x)", "flatten_contiguous_range", LowerFlatten},
      {"", "flatten,flatten2", LowerFlattenToMatrix},
      {"squeeze(x axis)", "squeeze,squeeze2(axis=axes)", LowerSqueeze},
      {"unsqueeze(x axis)", "unsqueeze,unsqueeze2(axis=axes)", LowerUnsqueeze},
      {"transpose(x)", "transpose,transpose2(perm=axis)", LowerTranspose},
      {"expand(x shape)", "expand_v2(shape=shape|expand_shapes)", LowerExpand},
      {"expand_as(x y)", "expand_as_v2(y=Y|target_tensor)", LowerExpandAs},
      {"tile(x repeat_times)",
       "tile,expand(repeat_times=repeat_times|expand_times)", LowerTile},
      {"broadcast_tensors(x)", "broadcast_tensors", LowerBroadcastTensors},
      {"meshgrid(x)", "meshgrid", LowerMeshgrid},
      {"shape,shape64(x)", "shape,shape64(x=Input)", LowerShape},
      {"numel(x)", "size(x=Input)", LowerNumel},
      {"is_empty(x)", "is_empty", LowerIsEmpty},
      {"assign,memcpy,memcpy_d2h,memcpy_h2d,fetch(x)",
       "assign,memcpy,memcpy_d2h,memcpy_h2d,fetch", LowerCopy},
      {"share_data(x)", "share_data", LowerDetach},
      {"assign_out(x target)", "", LowerCopy},
      {"data,feed,builtin.parameter", "feed", LowerArgument},
  };
}

}  // namespace regatta::ops::lowering
