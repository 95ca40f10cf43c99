#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ir/core/function.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// An op's input, as at least a vector, and the axis that it works along.
struct Lane {
  Value x;
  int64_t axis;
  bool was_scalar;

  // For a result of the input's rank.
  Value Restore(Value result) const {
    return was_scalar ? Reshape(result, {}) : result;
  }
  // For a result that has one entry along the axis.
  Value Reduced(Value result, bool keep_dim) const {
    return keep_dim ? Restore(result) : Squeeze(result, axis);
  }
};

Lane ReadLane(PaddleOp& op) {
  const Value x = op.Input("x");
  if (op.Bool("flatten")) {
    op.Ignore({"axis"});
    return {Reshape(x, {x.num_elements()}), 0, false};
  }
  return {AtLeastVector(x), op.Axis("axis", x.rank(), -1), x.rank() == 0};
}

// The k largest or smallest, from the best down, and their indices.
std::pair<Value, Value> TopK(const Lane& lane, int64_t k, bool smallest) {
  const Values results =
      EmitMany("top_k", {lane.x},
               {{"axis", lane.axis}, {"k", k}, {"smallest", smallest}}, 2);
  return {results[0], results[1]};
}

Value ArgExtreme(const Lane& lane, bool smallest) {
  return Emit(smallest ? "arg_min" : "arg_max", {lane.x},
              {{"axis", lane.axis}, {"keep_dims", true}});
}

void LowerArgExtreme(PaddleOp& op) {
  const Lane lane = ReadLane(op);
  const bool keep_dim = op.Bool("keepdims");
  Value index =
      lane.Reduced(ArgExtreme(lane, op.type().ends_with("min")), keep_dim);
  if (keep_dim && op.Bool("flatten")) {
    index = Reshape(index, Shape(op.Input("x").rank(), 1));
  }
  op.Set(Cast(index, op.Type("dtype", DataType::kInt64)));
}

void LowerExtremeWithIndex(PaddleOp& op) {
  const Lane lane = ReadLane(op);
  const bool keep_dim = op.Bool("keepdim");
  const Value index = ArgExtreme(lane, op.type().starts_with("min"));
  op.Set(lane.Reduced(GatherElements(lane.x, index, lane.axis), keep_dim));
  op.Set(lane.Reduced(index, keep_dim), 1);
}

void LowerTopK(PaddleOp& op) {
  op.Ignore({"sorted"});  // Sorted results satisfy both.
  const Lane lane = ReadLane(op);
  const auto [values, indices] =
      TopK(lane, op.Int("k", 1), !op.Bool("largest", true));
  op.Set(lane.Restore(values));
  op.Set(lane.Restore(indices), 1);
}

void LowerArgsort(PaddleOp& op) {
  op.Ignore({"stable"});  // It always is.
  const Lane lane = ReadLane(op);
  const auto [values, indices] =
      TopK(lane, lane.x.dim(lane.axis), !op.Bool("descending"));
  op.Set(lane.Restore(values));
  op.Set(lane.Restore(indices), 1);
}

void LowerKthValue(PaddleOp& op) {
  const Lane lane = ReadLane(op);
  const int64_t k = op.Size("k");
  const bool keep_dim = op.Bool("keepdim");
  const auto [values, indices] = TopK(lane, k, /*smallest=*/true);
  op.Set(lane.Reduced(Slice(values, lane.axis, k - 1, 1), keep_dim));
  op.Set(lane.Reduced(Slice(indices, lane.axis, k - 1, 1), keep_dim), 1);
}

// Of an even number, the lower middle one or the mean of the two. A NaN wins.
void LowerMedian(PaddleOp& op) {
  const Value x = op.Input("x");
  const bool whole = op.IntList("axis").empty() || x.rank() == 0;
  const Lane lane =
      whole ? Lane{Reshape(x, {x.num_elements()}), 0, false} : ReadLane(op);
  const bool keep_dim = op.Bool("keepdim", true);
  const auto finish = [&](Value result) {
    return whole ? Reshape(result, Shape(keep_dim ? x.rank() : 0, 1))
                 : lane.Reduced(result, keep_dim);
  };
  const int64_t size = lane.x.dim(lane.axis);
  const auto [sorted, indices] = TopK(lane, size, /*smallest=*/true);
  const auto at = [&](Value all, int64_t i) {
    return Slice(all, lane.axis, i, 1);
  };
  Value median = at(sorted, (size - 1) / 2);
  if (op.Choice("mode", {"avg", "min"}) == "avg") {
    if (size % 2 == 0) median = (median + at(sorted, size / 2)) / 2;
  } else if (op.Needs(1)) {
    const Value first_nan =
        ArgExtreme({IsNan(lane.x), lane.axis, false}, false);
    op.Set(finish(Where(IsNan(at(sorted, size - 1)), first_nan,
                        at(indices, (size - 1) / 2))),
           1);
  }
  const Value last = at(sorted, size - 1);
  op.Set(finish(Where(IsNan(last), last, median)));
}

void LowerCumsum(PaddleOp& op) {
  const Lane lane = ReadLane(op);
  const Value x = Cast(lane.x, op.Type("dtype", lane.x.dtype()));
  op.Set(lane.Restore(Emit("cumsum", {x},
                           {{"axis", lane.axis},
                            {"exclusive", op.Bool("exclusive")},
                            {"reverse", op.Bool("reverse")}})));
}

// Moves the elements `distance` places on, or back, and fills the gap.
Value Shift(Value x, int64_t axis, int64_t distance, bool back, double fill) {
  distance = std::min(distance, x.dim(axis));
  const Value kept =
      Slice(x, axis, back ? distance : 0, x.dim(axis) - distance);
  return PadAxis(kept, axis, back ? 0 : distance, back ? distance : 0, fill);
}

// A scan in a logarithmic number of steps, each of which doubles its reach.
void LowerScan(PaddleOp& op, double identity,
               Value (*combine)(Operand, Operand)) {
  const Lane lane = ReadLane(op);
  const bool reverse = op.Bool("reverse");
  Value x = lane.x;
  if (op.Bool("exclusive")) x = Shift(x, lane.axis, 1, reverse, identity);
  for (int64_t reach = 1; reach < lane.x.dim(lane.axis); reach *= 2) {
    x = combine(x, Shift(x, lane.axis, reach, reverse, identity));
  }
  op.Set(lane.Restore(x));
}

void LowerCumprod(PaddleOp& op) { LowerScan(op, 1, operator*); }

Value LogAddExp(Operand a, Operand b) {
  const Value high = Max(a, b);
  const Value low = Min(a, b);
  // Equal infinities have no difference.
  return high + Log1p(Exp(Where(Equal(low, high), 0, low - high)));
}

void LowerLogCumsumExp(PaddleOp& op) {
  LowerScan(op, -std::numeric_limits<double>::infinity(), LogAddExp);
}

// Of equals, and of NaNs, the last one wins.
void LowerRunningExtreme(PaddleOp& op) {
  const Lane lane = ReadLane(op);
  const int64_t size = lane.x.dim(lane.axis);
  Value best = lane.x;
  Value index =
      Broadcast(AlongAxis(Iota(op.builder(), size), lane.axis, best.rank()),
                best.shape());
  for (int64_t reach = 1; reach < size; reach *= 2) {
    const auto earlier = [&](Value x) {
      return Take(x, lane.axis, size,
                  [&](int64_t i) { return i < reach ? i : i - reach; });
    };
    const Value rival = earlier(best);
    const Value keep =
        Or(IsNan(best), op.type() == "cummax" ? LessEqual(rival, best)
                                              : LessEqual(best, rival));
    best = Where(keep, best, rival);
    index = Where(keep, index, earlier(index));
  }
  op.Set(lane.Restore(best));
  op.Set(lane.Restore(Cast(index, op.Type("dtype", DataType::kInt64))), 1);
}

// A binary search, with one step for each bit of the answer.
void LowerSearchSorted(PaddleOp& op) {
  const Value sorted = op.Input("sorted_sequence");
  const Value given = op.Input("values");
  const DataType dtype = std::max(sorted.dtype(), given.dtype());
  const Value values = Cast(given, dtype);
  const bool right = op.Bool("right");
  const int64_t size = sorted.dim(-1);
  Value count = Fill(op.builder(), DataType::kInt64, values.shape(), 0);
  for (auto step = std::bit_floor(static_cast<uint64_t>(size)); step > 0;
       step /= 2) {
    const Value next =
        Min(count + static_cast<double>(step), static_cast<double>(size));
    const Value probe =
        Cast(sorted.rank() == 1
                 ? Gather(sorted, next - 1, 0)
                 : GatherElements(sorted, next - 1, sorted.rank() - 1),
             dtype);
    count = Where(right ? Less(values, probe) : LessEqual(values, probe), count,
                  next);
  }
  op.Set(
      Cast(count, op.Bool("out_int32") ? DataType::kInt32 : DataType::kInt64));
}

}  // namespace

std::vector<Lowering> ScanLowerings() {
  return {
      {"argmax,argmin(x axis)", "arg_max,arg_min", LowerArgExtreme},
      {"max_with_index,min_with_index(x axis=dim)",
       "max_with_index,min_with_index(axis=dim) -> values indices",
       LowerExtremeWithIndex},
      {"topk(x k)", "top_k,top_k_v2 -> Out Indices", LowerTopK},
      {"argsort(x)", "argsort -> Out Indices", LowerArgsort},
      {"kthvalue(x)", "kthvalue -> Out Indices", LowerKthValue},
      {"median(x)", "median -> out medians", LowerMedian},
      {"cumsum(x axis)", "cumsum", LowerCumsum},
      {"cumprod(x axis=dim)", "cumprod(axis=dim)", LowerCumprod},
      {"logcumsumexp(x)", "logcumsumexp", LowerLogCumsumExp},
      {"cummax,cummin(x)", "cummax,cummin -> out indices", LowerRunningExtreme},
      {"searchsorted(sorted_sequence values)", "searchsorted",
       LowerSearchSorted},
  };
}

}  // namespace regatta::ops::lowering
