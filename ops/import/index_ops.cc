#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/selected_rows.h"
#include "ops/import/selection_ops.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// Here, as in Paddle, a negative index counts from the end.
Value Read(std::string_view type, Value x, Value indices, int64_t axis) {
  return Emit(type, {x, indices}, {{"axis", axis}, {"from_end", true}});
}

Value Write(std::string_view type, Value x, Value indices, Value updates,
            int64_t axis, std::string_view mode) {
  return Emit(
      type, {x, indices, updates},
      {{"axis", axis}, {"mode", std::string(mode)}, {"from_end", true}});
}

// Paddle accepts a column of indices for a row of them.
Value WithoutUnitColumn(Value indices) {
  return indices.rank() == 2 && indices.dim(1) == 1 ? Squeeze(indices, 1)
                                                    : indices;
}

void LowerEmbedding(PaddleOp& op) {
  // These say how gradients are stored and sent in training.
  op.Ignore({"sparse", "is_sparse", "is_distributed", "remote_prefetch",
             "entry", "entry_config", "table_class", "table_names",
             "trainer_id", "slot", "grad_inplace", "epmap", "height_sections"});
  Value ids = op.Input("x");
  if (op.type() == "lookup_table") ids = Squeeze(ids, ids.rank() - 1);
  const Value rows = Gather(op.Input("weight"), ids, 0);
  const double padding = op.Float("padding_idx", -1);
  op.Set(padding == -1
             ? rows
             : Where(Unsqueeze(Equal(ids, padding), ids.rank()), 0, rows));
}

void LowerGather(PaddleOp& op) {
  op.Ignore({"overwrite"});  // For its gradient.
  const Value x = op.Input("x");
  op.Set(Read("gather", x, WithoutUnitColumn(op.Input("index")),
              op.Axis("axis", x.rank(), 0)));
}

// Indices into x's first dimensions, as one index into those merged. Looking
// each up in a table checks it, so that none spills into its neighbour.
Value MergeIndices(Value x, const Values& indices) {
  if (indices.size() == 1) return indices[0];
  Value merged = Fill(x.builder(), DataType::kInt64, {}, 0);
  for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
    const int64_t size = x.dim(axis);
    merged = merged * static_cast<double>(size) +
             Read("gather", Iota(x.builder(), size), indices[axis], 0);
  }
  return merged;
}

// The same, from a tensor whose last dimension holds coordinates.
Value MergeCoordinates(PaddleOp& op, Value x, Value coordinates) {
  const int64_t last = coordinates.rank() - 1;
  const int64_t count = coordinates.dim(-1);
  op.Require(count <= x.rank(),
             "an index has more coordinates than there are dimensions");
  Values indices;
  for (int64_t i = 0; i < count && op.ok(); ++i)
    indices.push_back(Pick(coordinates, last, i));
  return Broadcast(
      MergeIndices(x, indices),
      IntSpan(coordinates.shape()).first(std::max<int64_t>(last, 0)));
}

void LowerGatherNd(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value index = op.Input("index");
  const Value merged = MergeCoordinates(op, x, index);
  op.Set(Read("gather", MergeAxes(x, 0, index.dim(-1)), merged, 0));
}

void LowerScatterNdAdd(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value index = op.Input("index");
  const Value merged = MergeCoordinates(op, x, index);
  op.Set(Reshape(Write("scatter", MergeAxes(x, 0, index.dim(-1)), merged,
                       op.Input("updates"), 0, "add"),
                 x.shape()));
}

// Without `overwrite`, a row that is named becomes the sum of its updates.
void LowerScatter(PaddleOp& op) {
  Value x = op.Input("x");
  const Value index = WithoutUnitColumn(op.Input("index"));
  Value updates = op.Input("updates");
  if (index.rank() == 1) {
    updates = Slice(updates, 0, 0, index.dim(0));
  } else if (updates.rank() == x.rank()) {
    updates = Squeeze(updates, 0);
  }
  const bool overwrite = op.Bool("overwrite", true);
  x = Write("scatter", x, index,
            overwrite ? updates : Broadcast(x.Like(0), updates.shape()), 0,
            "overwrite");
  op.Set(overwrite ? x : Write("scatter", x, index, updates, 0, "add"));
}

void LowerIndexAdd(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value index = op.Input("index");
  op.Set(Write("scatter", x, index, op.Input("add_value"),
               op.Axis("axis", x.rank(), 0), "add"));
}

// x[mask] = value. One value for all places needs no count of them.
Value PutWhere(PaddleOp& op, Value x, Value mask, Value value,
               bool accumulate) {
  const int64_t rest = x.rank() - mask.rank();
  if (!op.RequireRank(mask, 1, x.rank())) return x;
  if (value.rank() > rest && value.dim(0) != 1) {
    const Value rows = MergeAxes(x, 0, mask.rank());
    const Value places = SelectedPlaces(
        op, Broadcast(mask, IntSpan(x.shape()).first(mask.rank())));
    if (!op.ok()) return x;
    Shape shape = rows.shape();
    shape[0] = places.dim(0);
    return Reshape(Write("scatter", rows, places, Broadcast(value, shape), 0,
                         accumulate ? "add" : "overwrite"),
                   x.shape());
  }
  const Value wide = ReplaceAxes(mask, mask.rank(), mask.rank(), Ints(rest, 1));
  return Where(wide, accumulate ? x + value : value, x);
}

// Whether this index_put was saved for `x[index] = value`, which then writes
// its result over x.
bool IsAssignment(const PaddleOp& op) {
  if (op.desc().block() == nullptr) return false;
  std::string result(op.name());
  for (const OpDesc& other : op.desc().block()->ops()) {
    if (std::ranges::count(other.InputArgumentNames(), result) == 0) continue;
    if (absl::StrContains(other.type(), "set_value")) return true;
    const std::vector<std::string> results = other.OutputArgumentNames();
    if (!absl::StrContains(other.type(), "transpose") || results.empty()) break;
    result = results[0];
  }
  return false;
}

// Unlike paddle.index_put, an assignment to no places gives `value` no gradient
// rather than zeros, unless it is one number. `places` marks x's first axes.
Value AsAssigned(PaddleOp& op, Value x, Value places, Value value, Value put) {
  ValueBuilder& builder = op.builder();
  if (!op.ok() || !builder.is_training() || !IsFloat(x.dtype()) ||
      value.num_elements() == 1 || builder.IsKnown(value.id()) ||
      builder.IsKnown(places.id()) || !IsAssignment(op)) {
    return put;
  }
  const Value wide = ReplaceAxes(places, places.rank(), places.rank(),
                                 Ints(x.rank() - places.rank(), 1));
  return Emit("select", {wide, put, x}, {{"assigns", true}});
}

void LowerIndexPut(PaddleOp& op) {
  const Value x = op.Input("x");
  const Values indices = op.Inputs("indices");
  const Value value = op.Input("value");
  const bool accumulate = op.Bool("accumulate");
  if (indices.size() == 1 && indices[0].dtype() == DataType::kBool) {
    op.Set(AsAssigned(op, x, indices[0], value,
                      PutWhere(op, x, indices[0], value, accumulate)));
    return;
  }
  const Value rows = MergeAxes(x, 0, std::ssize(indices));
  const Value merged = MergeIndices(x, indices);
  if (!op.ok()) return;
  Shape shape = merged.shape();
  shape.insert(shape.end(), rows.shape().begin() + 1, rows.shape().end());
  Value put = Write("scatter", rows, merged, Broadcast(value, shape), 0,
                    accumulate ? "add" : "overwrite");
  // Selected places can be overwritten only if each is its own row's.
  const std::optional<Selection> places =
      op.builder().is_training() ? op.builder().selected().Find(merged.id())
                                 : std::nullopt;
  if (places && !accumulate) {
    put = AsAssigned(op, rows, Value(op.builder(), places->valid), value, put);
  }
  op.Set(Reshape(put, x.shape()));
}

// The start of `x`, as large as `like` on every axis but one.
Value CutToMatch(Value x, Value like, int64_t except) {
  for (int64_t axis = 0; axis < like.rank(); ++axis) {
    if (axis != except) x = Slice(x, axis, 0, like.dim(axis));
  }
  return x;
}

void LowerTakeAlongAxis(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value index = op.Input("index");
  const int64_t axis = op.Axis("axis", x.rank(), 1);
  op.Set(Read("gather_elements", CutToMatch(x, index, axis), index, axis));
}

// Combines `values` into `x`, which matches `index` except along `axis`.
Value PutAlongAxis(PaddleOp& op, Value x, Value index, Value values,
                   int64_t axis) {
  const auto put = [&](Value into, Value updates, std::string_view mode) {
    return Write("scatter_elements", into, index,
                 Broadcast(updates, index.shape()), axis, mode);
  };
  const bool include_self = op.Bool("include_self", true);
  const std::string_view reduce = op.Choice(
      "reduce", {"assign", "add", "mul", "multiply", "mean", "amax", "amin"});
  if (reduce == "assign") return put(x, values, "overwrite");
  if (reduce == "amax" || reduce == "amin") {
    return put(include_self ? x : put(x, values, "overwrite"), values,
               reduce.substr(1));
  }
  const bool multiply = reduce.starts_with("mul");
  if (!include_self) x = put(x, x.Like(multiply ? 1 : 0), "overwrite");
  const Value combined = put(x, values, multiply ? "mul" : "add");
  if (reduce != "mean") return combined;
  const Value counts =
      put(Broadcast(x.Like(include_self ? 1 : 0), x.shape()), x.Like(1), "add");
  return Binary(IsFloat(x.dtype()) ? "div" : "floor_div", combined,
                Max(counts, 1));
}

void LowerPutAlongAxis(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value index = op.Input("index");
  const int64_t axis = op.Axis("axis", x.rank(), 0);
  const Value values = CutToMatch(op.Input("value"), index, -1);
  Value part =
      PutAlongAxis(op, CutToMatch(x, index, axis), index, values, axis);
  // Puts back what was cut off.
  for (int64_t cut = 0; cut < x.rank(); ++cut) {
    const int64_t size = part.dim(cut);
    if (size == x.dim(cut)) continue;
    const Value rest =
        Slice(CutToMatch(x, part, cut), cut, size, x.dim(cut) - size);
    part = Concat({part, rest}, cut);
  }
  op.Set(part);
}

// Follows each beam of [time, batch, beams] back through its parents.
void LowerGatherTree(PaddleOp& op) {
  constexpr int64_t kMaxSteps = 1 << 15;
  const Value ids = op.Input("ids");
  const Value parents = op.Input("parents");
  const int64_t steps = ids.dim(0);
  if (!op.Require(steps >= 1 && steps <= kMaxSteps,
                  "it must have from 1 to 32768 steps"))
    return;
  Value beams =
      Broadcast(Iota(op.builder(), ids.dim(2)), {ids.dim(1), ids.dim(2)});
  Values rows;
  for (int64_t time = steps - 1; time >= 0; --time) {
    rows.push_back(GatherElements(Pick(ids, 0, time), beams, 1));
    beams = GatherElements(Pick(parents, 0, time), beams, 1);
  }
  std::ranges::reverse(rows);
  op.Set(Stack(rows, 0));
}

// Row i comes from the input that index[i] names.
void LowerMultiplex(PaddleOp& op) {
  const Value stacked = Stack(op.Inputs("x"), 0);
  if (!op.RequireRank(stacked, 2, kMaxRank)) return;
  Shape shape = stacked.shape();
  shape[0] = 1;
  const Value index =
      Broadcast(AlongAxis(op.Input("index"), 1, stacked.rank()), shape);
  op.Set(Squeeze(GatherElements(stacked, index, 0), 0));
}

}  // namespace

std::vector<Lowering> IndexLowerings() {
  return {
      {"embedding(x weight)", "lookup_table,lookup_table_v2(x=Ids weight=W)",
       LowerEmbedding},
      {"gather(x index axis)", "gather", LowerGather},
      {"index_select(x index)", "index_select(axis=dim)", LowerGather},
      {"gather_nd(x index)", "gather_nd", LowerGatherNd},
      {"take_along_axis(x index)", "take_along_axis(x=Input) -> Result",
       LowerTakeAlongAxis},
      {"index_sample(x index)", "index_sample", LowerTakeAlongAxis},
      {"gather_tree(ids parents)", "gather_tree", LowerGatherTree},
      {"multiplex(x index)", "multiplex(index=Ids)", LowerMultiplex},
      {"scatter(x index updates)", "scatter(index=Ids)", LowerScatter},
      {"scatter_nd_add(x index updates)", "scatter_nd_add", LowerScatterNdAdd},
      {"index_add(x index add_value)", "index_add", LowerIndexAdd},
      {"index_put(x indices value)", "index_put", LowerIndexPut},
      {"put_along_axis(x index value)", "put_along_axis(x=Input) -> Result",
       LowerPutAlongAxis},
  };
}

}  // namespace regatta::ops::lowering
