#include "ops/import/value.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/import/selected_rows.h"

namespace regatta::ops::lowering {
namespace {

// Whether [begin, end) are axes of `x`. If not, the builder has failed.
bool HasAxes(Value x, int64_t begin, int64_t end) {
  if (begin < 0 || begin > end || end > x.rank()) {
    x.builder().Fail(absl::StrCat("a tensor of shape ",
                                  ShapeToString(x.shape()),
                                  " has too few dimensions"));
  }
  return x.builder().ok();
}

bool HasAxis(Value x, int64_t axis) { return HasAxes(x, axis, axis + 1); }

// Zero, after failing, if a table of this size is refused.
int64_t TableSize(ValueBuilder& builder, int64_t size) {
  if (size < 0 || size > kMaxTableSize) {
    builder.Fail(absl::StrCat("it needs a constant of ", size,
                              " elements, and the limit is ", kMaxTableSize));
  }
  return builder.ok() ? size : 0;
}

Ints ToInts(IntSpan values) { return Ints(values.begin(), values.end()); }

}  // namespace

ValueBuilder::ValueBuilder(ir::Function& function, bool is_training)
    : Builder(function),
      is_training_(is_training),
      selected_(std::make_unique<SelectedRows>(*this, function)) {}

ValueBuilder::~ValueBuilder() = default;

ir::ValueId ValueBuilder::Emit(std::string_view type,
                               absl::Span<const ir::ValueId> inputs,
                               ir::Attrs attrs) {
  return EmitMany(type, inputs, std::move(attrs), 1)[0];
}

ir::ValueIds ValueBuilder::EmitMany(std::string_view type,
                                    absl::Span<const ir::ValueId> inputs,
                                    ir::Attrs attrs, int count) {
  return selected_->Emit(type, inputs, std::move(attrs), count);
}

Value Value::Like(double number) const {
  return {*builder_, builder_->ScalarLike(id_, number)};
}

Value Operand::Beside(const Operand& other) const {
  if (builder_ != nullptr) return {*builder_, id_};
  return Value(*other.builder_, other.id_).Like(number_);
}

Value Emit(std::string_view type, absl::Span<const Value> inputs,
           ir::Attrs attrs) {
  ir::ValueIds ids;
  for (const Value input : inputs) ids.push_back(input.id());
  ValueBuilder& builder = inputs.front().builder();
  return {builder, builder.Emit(type, ids, std::move(attrs))};
}

Values EmitMany(std::string_view type, absl::Span<const Value> inputs,
                ir::Attrs attrs, int count) {
  ir::ValueIds ids;
  for (const Value input : inputs) ids.push_back(input.id());
  ValueBuilder& builder = inputs.front().builder();
  Values results;
  for (const ir::ValueId id :
       builder.EmitMany(type, ids, std::move(attrs), count)) {
    results.emplace_back(builder, id);
  }
  return results;
}

Value Constant(ValueBuilder& builder, Tensor tensor) {
  return {builder, builder.Constant(std::move(tensor))};
}

Value Fill(ValueBuilder& builder, DataType dtype, IntSpan shape,
           double number) {
  return Broadcast({builder, builder.Scalar(dtype, number)}, shape);
}

Value IntTable(ValueBuilder& builder, int64_t size,
               absl::FunctionRef<int64_t(int64_t)> element) {
  size = TableSize(builder, size);
  Tensor table(TensorType{DataType::kInt64, {size}});
  for (int64_t i = 0; i < size; ++i) table.data<int64_t>()[i] = element(i);
  return Constant(builder, std::move(table));
}

Value FloatTable(ValueBuilder& builder, DataType dtype, int64_t size,
                 absl::FunctionRef<double(int64_t)> element) {
  size = TableSize(builder, size);
  Tensor table(TensorType{DataType::kFloat64, {size}});
  for (int64_t i = 0; i < size; ++i) table.data<double>()[i] = element(i);
  return Cast(Constant(builder, std::move(table)), dtype);
}

Value Iota(ValueBuilder& builder, int64_t size) {
  return IntTable(builder, size, [](int64_t i) { return i; });
}

Value Unary(std::string_view type, Value x) { return Emit(type, {x}); }

Value Binary(std::string_view type, Operand a, Operand b) {
  return Emit(type, {a.Beside(b), b.Beside(a)});
}

Value operator-(Value x) { return Unary("neg", x); }
Value operator+(Operand a, Operand b) { return Binary("add", a, b); }
Value operator-(Operand a, Operand b) { return Binary("sub", a, b); }
Value operator*(Operand a, Operand b) { return Binary("mul", a, b); }
Value operator/(Operand a, Operand b) { return Binary("div", a, b); }
Value Max(Operand a, Operand b) { return Binary("max", a, b); }
Value Min(Operand a, Operand b) { return Binary("min", a, b); }
Value Pow(Operand a, Operand b) { return Binary("pow", a, b); }
Value Equal(Operand a, Operand b) { return Binary("equal", a, b); }
Value Less(Operand a, Operand b) { return Binary("less", a, b); }
Value LessEqual(Operand a, Operand b) { return Binary("less_equal", a, b); }
Value And(Value a, Value b) { return Binary("and", a, b); }
Value Or(Value a, Value b) { return Binary("or", a, b); }
Value Not(Value x) { return Unary("not", x); }
Value IsNan(Value x) { return Unary("is_nan", x); }
Value Abs(Value x) { return Unary("abs", x); }
Value Floor(Value x) { return Unary("floor", x); }
Value Exp(Value x) { return Unary("exp", x); }
Value Log(Value x) { return Unary("log", x); }
Value Log1p(Value x) { return Unary("log1p", x); }
Value Sqrt(Value x) { return Unary("sqrt", x); }
Value Rsqrt(Value x) { return Unary("rsqrt", x); }
Value Relu(Value x) { return Unary("relu", x); }
Value Tanh(Value x) { return Unary("tanh", x); }
Value Sigmoid(Value x) { return Unary("sigmoid", x); }

Value Clamp(Value x, Operand low, Operand high) {
  if (!x.builder().is_training()) return Min(Max(x, low), high);
  x = Where(Less(x, low), low, x);
  return Where(Less(high, x), high, x);
}

Value Saturate(Value x, Operand low, Operand high) {
  if (!x.builder().is_training()) return Clamp(x, low, high);
  x = Where(LessEqual(x, low), low, x);
  return Where(LessEqual(high, x), high, x);
}

Value Where(Value condition, Operand a, Operand b) {
  return Emit("select", {condition, a.Beside(b), b.Beside(a)});
}

Value Cast(Value x, DataType dtype) {
  return x.dtype() == dtype ? x : Emit("cast", {x}, {{"dtype", dtype}});
}

Value AsFloat(Value x) {
  return IsFloat(x.dtype()) ? x : Cast(x, DataType::kFloat32);
}

Value StopGradient(Value x) {
  const ValueBuilder& builder = x.builder();
  return builder.is_training() && IsFloat(x.dtype()) && !builder.IsKnown(x.id())
             ? Unary("stop_gradient", x)
             : x;
}

Value WithGradientOf(Value x, absl::FunctionRef<Value()> stand_in) {
  if (!x.builder().is_training()) return x;
  const Value other = stand_in();
  const Value zero = other - StopGradient(other);
  return StopGradient(x) + zero;
}

Value SafeOutside(Value used, Value x, double safe) {
  return x.builder().is_training() ? Where(used, x, safe) : x;
}

bool IsSelection(Value x) {
  return x.builder().selected().Find(x.id()).has_value();
}

Value WithRowsOf(Value x, Value like) {
  SelectedRows& selected = x.builder().selected();
  const std::optional<Selection> rows = selected.Find(like.id());
  if (!rows || IsSelection(x)) return x;
  return {x.builder(), selected.Select(x.id(), rows->valid, rows->axis)};
}

Ints AxisRange(int64_t begin, int64_t end) {
  Ints axes;
  for (int64_t axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Value Reshape(Value x, IntSpan shape) {
  if (IntSpan(x.shape()) == shape) return x;
  return Emit("reshape", {x}, {{"shape", ToInts(shape)}});
}

Value ReplaceAxes(Value x, int64_t begin, int64_t end, IntSpan sizes) {
  if (!HasAxes(x, begin, end)) return x;
  Shape shape(x.shape().begin(), x.shape().begin() + begin);
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return Reshape(x, shape);
}

Value SplitAxis(Value x, int64_t axis, IntSpan sizes) {
  return ReplaceAxes(x, axis, axis + 1, sizes);
}

Value MergeAxes(Value x, int64_t begin, int64_t end) {
  if (!HasAxes(x, begin, end)) return x;
  const IntSpan merged = IntSpan(x.shape()).subspan(begin, end - begin);
  return ReplaceAxes(x, begin, end, {NumElements(merged)});
}

Value Unsqueeze(Value x, int64_t axis) {
  return ReplaceAxes(x, axis, axis, {1});
}

Value Squeeze(Value x, int64_t axis) { return SplitAxis(x, axis, {}); }

Value AtLeastVector(Value x) { return x.rank() == 0 ? Unsqueeze(x, 0) : x; }

Value AlongAxis(Value x, int64_t axis, int64_t rank) {
  Shape shape(std::max<int64_t>(rank - axis, 1), 1);
  shape[0] = x.num_elements();
  return Reshape(x, shape);
}

Value Transpose(Value x, IntSpan perm) {
  return Emit("transpose", {x}, {{"perm", ToInts(perm)}});
}

Value MoveAxis(Value x, int64_t from, int64_t to) {
  if (from == to || !HasAxis(x, from) || !HasAxis(x, to)) return x;
  Ints perm = AxisRange(0, x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return Transpose(x, perm);
}

Value Broadcast(Value x, IntSpan shape) {
  if (IntSpan(x.shape()) == shape) return x;
  return Emit("broadcast", {x}, {{"shape", ToInts(shape)}});
}

Shape CommonShape(absl::Span<const Value> values) {
  Shape common;
  for (const Value value : values) {
    const Shape& shape = value.shape();
    while (common.size() < shape.size()) common.insert(common.begin(), 1);
    const size_t skipped = common.size() - shape.size();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      // A mismatch is reported by whichever op then broadcasts.
      if (shape[axis] != 1) common[skipped + axis] = shape[axis];
    }
  }
  return common;
}

Value Repeat(Value x, int64_t axis, int64_t times) {
  if (times == 1 || !HasAxis(x, axis)) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis + 1, times);
  return MergeAxes(Broadcast(Unsqueeze(x, axis + 1), shape), axis, axis + 2);
}

Value Slice(Value x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  if (!HasAxis(x, axis)) return x;
  if (size <= 1) step = 1;
  if (step < 0) {
    return Take(x, axis, size, [&](int64_t i) { return start + i * step; });
  }
  if (start == 0 && size == x.dim(axis)) return x;
  Ints starts(x.rank(), 0);
  Ints sizes = x.shape();
  Ints steps(x.rank(), 1);
  starts[axis] = size == 0 ? 0 : start;
  sizes[axis] = size;
  steps[axis] = step;
  return Emit("slice", {x},
              {{"starts", starts}, {"sizes", sizes}, {"steps", steps}});
}

Value Pick(Value x, int64_t axis, int64_t index) {
  return Squeeze(Slice(x, axis, index, 1), axis);
}

Value Concat(absl::Span<const Value> parts, int64_t axis) {
  return Emit("concat", parts, {{"axis", axis}});
}

Value Stack(absl::Span<const Value> parts, int64_t axis) {
  Values widened;
  for (const Value part : parts) widened.push_back(Unsqueeze(part, axis));
  return Concat(widened, axis);
}

Value PadAxis(Value x, int64_t axis, int64_t before, int64_t after,
              double number) {
  if ((before == 0 && after == 0) || !HasAxis(x, axis)) return x;
  Ints befores(x.rank(), 0);
  Ints afters(x.rank(), 0);
  befores[axis] = before;
  afters[axis] = after;
  return Emit("pad", {x},
              {{"before", befores}, {"after", afters}, {"value", number}});
}

Value Gather(Value table, Value indices, int64_t axis) {
  return Emit("gather", {table, indices}, {{"axis", axis}});
}

Value GatherElements(Value x, Value indices, int64_t axis) {
  return Emit("gather_elements", {x, indices}, {{"axis", axis}});
}

Value Take(Value x, int64_t axis, int64_t size,
           absl::FunctionRef<int64_t(int64_t)> index) {
  return Gather(x, IntTable(x.builder(), size, index), axis);
}

Value Reduce(std::string_view type, Value x, IntSpan axes) {
  if (axes.empty()) return x;
  return Emit(type, {x}, {{"axes", ToInts(axes)}, {"keep_dims", true}});
}

Value Sum(Value x, IntSpan axes) { return Reduce("reduce_sum", x, axes); }

Value Mean(Value x, IntSpan axes) { return PerElement(Sum(x, axes), x, axes); }

Value PerElement(Value total, Value x, IntSpan axes) {
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.dim(axis));
  const std::optional<Selection> rows = x.builder().selected().Find(x.id());
  if (!rows || std::ranges::count(axes, rows->axis) == 0) {
    return total / count;
  }
  const Value valid(x.builder(), rows->valid);
  const double per_row = count / static_cast<double>(valid.dim(0));
  const Value selected = SumAll(Cast(valid, total.dtype()));
  return total / (per_row == 1 ? selected : selected * per_row);
}

Value SumAll(Value x) {
  return Emit("reduce_sum", {x}, {{"axes", AxisRange(0, x.rank())}});
}

Value LogSoftmax(Value x, int64_t axis) {
  const Value shifted = x - StopGradient(Reduce("reduce_max", x, {axis}));
  return shifted - Log(Sum(Exp(shifted), {axis}));
}

Value Matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  return Emit("matmul", {a, b},
              {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

}  // namespace regatta::ops::lowering
