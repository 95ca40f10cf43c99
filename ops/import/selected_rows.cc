#include "ops/import/selected_rows.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops::lowering {
namespace {

using ir::ValueId;

// The Paddle ops that read sizes only as the shape of their result.
constexpr std::string_view kReshapes[] = {"reshape", "reshape2", "reshape_",
                                          "expand", "expand_v2"};
constexpr std::string_view kFills[] = {"full", "fill_constant",
                                       "full_with_tensor"};

constexpr std::string_view kMovements[] = {"reshape", "slice", "concat",
                                           "gather", "cast"};

// In a shape's contents, this and the numbers below it stand for run-time
// sizes.
constexpr int64_t kFirstSizeCode = -(int64_t{1} << 30);

// How many ops two masks are compared through, and with how many earlier masks.
constexpr int kMaxComparedOps = 64;
constexpr size_t kMaxComparedMasks = 256;

// Whether a broadcast only repeats each element several times in a row.
bool RepeatsInPlace(const Shape& from, const Shape& to) {
  Shape aligned = from;
  aligned.insert(aligned.begin(), to.size() - from.size(), 1);
  const auto stretched = std::ranges::mismatch(aligned, to).in1;
  return std::all_of(stretched, aligned.end(),
                     [](int64_t size) { return size == 1; });
}

}  // namespace

std::optional<Selection> SelectedRows::Find(ValueId value) const {
  const auto found = selections_.find(value);
  if (found == selections_.end()) return std::nullopt;
  return found->second;
}

ValueId SelectedRows::Refuse(std::string_view what) {
  return builder_.Fail(absl::UnimplementedError(absl::StrCat(
      "training keeps all the rows of a masked selection, so it cannot ",
      what)));
}

const ir::Op* SelectedRows::Producer(ValueId value) {
  for (; indexed_ops_ < function_.ops.size(); ++indexed_ops_) {
    for (const ValueId id : function_.ops[indexed_ops_].outputs) {
      producers_[id] = indexed_ops_;
    }
  }
  const auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : &function_.ops[found->second];
}

bool SelectedRows::IsSame(ValueId a, ValueId b, int& budget) {
  if (a == b) return true;
  const ir::Op* first = Producer(a);
  const ir::Op* second = Producer(b);
  --budget;
  return first != nullptr && second != nullptr && budget > 0 &&
         first->outputs.size() == 1 && first->regions.empty() &&
         first->type == second->type && first->attrs == second->attrs &&
         std::ranges::equal(first->inputs, second->inputs, [&](auto x, auto y) {
           return IsSame(x, y, budget);
         });
}

// A mask that was tiled to select whole rows gives one flag for each row.
ValueId SelectedRows::ValidRows(ValueId mask) {
  if (Find(mask)) return Refuse("select from one again");
  for (const ir::Op* op = Producer(mask); op != nullptr; op = Producer(mask)) {
    if (op->inputs.size() != 1) break;
    const TensorType& from = builder_.TypeOf(op->inputs[0]);
    const TensorType& to = builder_.TypeOf(mask);
    const bool keeps_flags =
        op->type == "reshape" ||
        (op->type == "broadcast" && RepeatsInPlace(from.shape, to.shape)) ||
        (op->type == "cast" &&
         (from.dtype == DataType::kBool || to.dtype == DataType::kBool));
    if (!keeps_flags) break;
    mask = op->inputs[0];
  }
  const Shape flat = {builder_.TypeOf(mask).num_elements()};
  if (flat[0] == 0) return Refuse("select from an empty tensor");
  mask = builder_.Emit("cast", {mask}, {{"dtype", DataType::kBool}});
  mask = builder_.Emit("reshape", {mask}, {{"shape", flat}});
  const size_t compared = std::min(masks_.size(), kMaxComparedMasks);
  for (const ValueId earlier : absl::MakeSpan(masks_).last(compared)) {
    int budget = kMaxComparedOps;
    if (IsSame(earlier, mask, budget)) return earlier;
  }
  masks_.push_back(mask);
  return mask;
}

ValueId SelectedRows::Masked(ValueId x, const Selection& rows, double fill) {
  if (!builder_.ok()) return x;
  const int64_t count = builder_.Dim(rows.valid, 0);
  const int64_t size = builder_.Dim(x, rows.axis);
  ValueId flags = rows.valid;
  if (size != count) {
    flags = builder_.Emit("reshape", {flags}, {{"shape", Shape{count, 1}}});
    flags = builder_.Emit("broadcast", {flags},
                          {{"shape", Shape{count, size / count}}});
  }
  Shape shape(builder_.RankOf(x) - rows.axis, 1);
  shape[0] = size;
  flags = builder_.Emit("reshape", {flags}, {{"shape", shape}});
  return builder_.Emit("select", {flags, x, builder_.ScalarLike(x, fill)});
}

// With ones, the usual functions and their derivatives are finite.
ValueId SelectedRows::Clean(ValueId x, const Selection& rows) {
  const ValueId clean = Masked(x, rows, 1);
  if (builder_.ok()) selections_[clean] = {rows.valid, rows.axis, true};
  return clean;
}

ValueId SelectedRows::Select(ValueId x, ValueId valid, int64_t axis) {
  if (Find(x)) return Refuse("select from one again");
  is_handled_ = true;
  return Clean(x, {valid, axis});
}

void SelectedRows::Mark(ValueId x, ValueId valid, int64_t axis) {
  is_handled_ = true;
  if (builder_.ok()) selections_.try_emplace(x, Selection{valid, axis});
}

ValueId SelectedRows::ShapeOf(ValueId x) {
  is_handled_ = true;
  const Selection rows = selections_.at(x);
  Shape shape = builder_.ShapeOf(x);
  const int64_t capacity = std::exchange(shape[rows.axis], 0);
  Shape per_row(shape.size(), 0);
  per_row[rows.axis] = capacity / builder_.Dim(rows.valid, 0);
  const ValueId count = builder_.Emit(
      "reduce_sum",
      {builder_.Emit("cast", {rows.valid}, {{"dtype", DataType::kInt64}})},
      {{"axes", Ints{0}}});
  const ValueId sizes = builder_.Emit(
      "add", {builder_.Emit("mul", {count, builder_.IntVector(per_row)}),
              builder_.IntVector(shape)});
  shape[rows.axis] = kFirstSizeCode - std::ssize(sizes_);
  sizes_.push_back({rows.valid, capacity});
  shapes_[sizes] =
      Tensor::FromInts({DataType::kInt64, {std::ssize(shape)}}, shape);
  return sizes;
}

std::optional<Tensor> SelectedRows::Capacities(ValueId value) {
  if (Find(value)) Refuse("take one as sizes or as a condition");
  const auto found = shapes_.find(value);
  const bool fills = absl::c_linear_search(kFills, op_type_);
  if (found == shapes_.end() ||
      !(fills || absl::c_linear_search(kReshapes, op_type_))) {
    return std::nullopt;
  }
  std::vector<int64_t> sizes = found->second.ToInts();
  for (int64_t& size : sizes) {
    if (size > kFirstSizeCode || kFirstSizeCode - size >= std::ssize(sizes_))
      continue;
    if (demanded_) Refuse("make a tensor with two such dimensions");
    demanded_ = sizes_[kFirstSizeCode - size];
    if (fills) size = demanded_->capacity;
  }
  return Tensor::FromInts(found->second.type(), sizes);
}

std::optional<int64_t> SelectedRows::ResolveSize(Ints& sizes) const {
  const auto code = std::ranges::find_if(
      sizes, [](int64_t size) { return size <= kFirstSizeCode; });
  if (!demanded_ || code == sizes.end()) return std::nullopt;
  *code = demanded_->capacity;
  return code - sizes.begin();
}

void SelectedRows::RequireRowsAlong(ValueId result,
                                    std::optional<int64_t> axis) {
  const std::optional<Selection> rows = Find(result);
  if (rows &&
      (axis != rows->axis || (demanded_ && demanded_->valid != rows->valid))) {
    Refuse("give the dimension of its rows a size other than its own or -1");
  }
}

void SelectedRows::BeginOp(std::string_view type) {
  op_type_ = type;
  reads_selection_ = is_handled_ = false;
  demanded_.reset();
}

void SelectedRows::NoteRead(ValueId input) {
  reads_selection_ |= selections_.contains(input);
}

ValueId SelectedRows::EndOp(ValueId result) {
  if (Find(result)) return result;
  if (demanded_) {
    const Shape& shape = builder_.ShapeOf(result);
    if (op_type_.starts_with("reshape") ||
        std::ranges::count(shape, demanded_->capacity) != 1) {
      return Refuse("tell which dimension has the selection's size");
    }
    return Select(
        result, demanded_->valid,
        std::ranges::find(shape, demanded_->capacity) - shape.begin());
  }
  return reads_selection_ && !is_handled_ ? Refuse("run this op on one")
                                          : result;
}

// The sizes that do not depend on the data stay constants.
ir::ValueIds SelectedRows::EmitOnSizes(const ir::Op& op, int count) {
  ir::ValueIds results = builder_.EmitMany(op.type, op.inputs, op.attrs, count);
  const DataType dtype = builder_.DataTypeOf(results[0]);
  if (!absl::c_linear_search(kMovements, op.type) ||
      (dtype != DataType::kInt32 && dtype != DataType::kInt64)) {
    return results;
  }
  std::vector<Tensor> operands;
  for (const ValueId input : op.inputs) {
    const auto found = shapes_.find(input);
    const Tensor* known =
        found != shapes_.end() ? &found->second : builder_.ConstantValue(input);
    if (known == nullptr) return results;
    operands.push_back(*known);
  }
  const auto moved = EvaluateOp(op.type, operands, op.attrs);
  if (!moved.ok()) return results;
  if (std::ranges::all_of(moved->front().ToInts(),
                          [](int64_t size) { return size > kFirstSizeCode; })) {
    return {builder_.Constant(moved->front())};
  }
  shapes_[results[0]] = moved->front();
  return results;
}

}  // namespace regatta::ops::lowering
