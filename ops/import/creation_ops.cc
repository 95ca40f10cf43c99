#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// A .pdmodel spells the value in `str_value` too, where no digits are lost.
Value ReadFillValue(PaddleOp& op, DataType dtype) {
  const Value value = op.Number("value", dtype);
  const std::string text = op.String("str_value");
  if (text.empty() || op.IsTensor("value")) return value;
  if (int64_t integer = 0;
      IsInteger(dtype) && absl::SimpleAtoi(text, &integer)) {
    return {op.builder(), op.builder().IntScalar(dtype, integer)};
  }
  double number = 0;
  if (!absl::SimpleAtod(text, &number)) op.Refuse("str_value");
  return Fill(op.builder(), dtype, {}, number);
}

// What `empty` leaves undefined is zero here.
void LowerFull(PaddleOp& op) {
  const DataType dtype = op.Type("dtype", DataType::kFloat32);
  op.Set(Broadcast(ReadFillValue(op, dtype), op.IntList("shape")));
}

void LowerFullLike(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value value = op.Number("value", op.Type("dtype", x.dtype()));
  op.Set(WithRowsOf(Broadcast(value, x.shape()), x));
}

void LowerFullBatchSizeLike(PaddleOp& op) {
  const Value x = op.Input("x");
  Shape shape = op.IntList("shape");
  const int64_t from = op.Axis("input_dim_idx", x.rank(), 0);
  const int64_t to = op.Axis("output_dim_idx", std::ssize(shape), 0);
  if (!op.Require(!shape.empty(), "'shape' is empty")) return;
  shape[to] = x.dim(from);
  op.Set(Broadcast(ReadFillValue(op, op.Type("dtype", DataType::kFloat32)),
                   shape));
}

void LowerIntArray(PaddleOp& op) {
  op.Set(op.Numbers("value", op.Type("dtype", DataType::kInt64)));
}

void LowerAssignValue(PaddleOp& op) {
  op.Ignore({"target"});  // The in-place form overwrites all of it.
  const Value values =
      op.Numbers("values", op.Type("dtype", DataType::kFloat32));
  op.Set(Reshape(values, op.IntList("shape")));
}

// `count` as a table's size, or else a size that a table refuses.
int64_t ToCount(double count) {
  return count < 0x1p62 ? static_cast<int64_t>(std::max(count, 0.0))
                        : std::numeric_limits<int64_t>::max();
}

void LowerArange(PaddleOp& op) {
  const DataType dtype = op.Type("dtype", op.Input("start").dtype());
  const double start = op.Float("start");
  const double step = op.Float("step", 1);
  if (!op.Require(step != 0, "'step' is 0")) return;
  double steps = (op.Float("end") - start) / step;
  // The count must round as it does in Paddle.
  if (dtype == DataType::kFloat32) {
    steps =
        static_cast<float>(op.Float("end") - start) / static_cast<float>(step);
  }
  const int64_t count = ToCount(op.type() == "range_v2" ? std::floor(steps) + 1
                                                        : std::ceil(steps));
  if (IsInteger(dtype) && step == std::floor(step)) {
    const Value offsets =
        Iota(op.builder(), count) * op.Number("step", DataType::kInt64);
    op.Set(Cast(offsets + op.Number("start", DataType::kInt64), dtype));
    return;
  }
  op.Set(FloatTable(op.builder(), dtype, count, [&](int64_t i) {
    return start + static_cast<double>(i) * step;
  }));
}

// The second half counts back from `stop`, so that both ends are exact.
Value EvenlySpaced(PaddleOp& op, DataType dtype) {
  const auto bound = [&](std::string_view name) {
    return IsInteger(dtype) ? static_cast<double>(op.Int(name))
                            : op.Float(name);
  };
  const double start = bound("start");
  const double stop = bound("stop");
  const int64_t count = op.Size("num", 0);
  const double step =
      count > 1 ? (stop - start) / static_cast<double>(count - 1) : 0;
  return FloatTable(op.builder(), DataType::kFloat64, count, [&](int64_t i) {
    return i < count / 2 || count == 1
               ? start + static_cast<double>(i) * step
               : stop - static_cast<double>(count - 1 - i) * step;
  });
}

void LowerLinspace(PaddleOp& op) {
  const DataType dtype = op.Type("dtype", DataType::kFloat32);
  op.Set(Cast(EvenlySpaced(op, dtype), dtype));
}

void LowerLogspace(PaddleOp& op) {
  const DataType dtype = op.Type("dtype", DataType::kFloat32);
  op.Set(Cast(Pow(op.Float("base"), EvenlySpaced(op, dtype)), dtype));
}

void LowerOneHot(PaddleOp& op) {
  Value x = op.Input("x");
  // Paddle 1's op replaces a last dimension of size 1.
  if (!op.is_pir() && op.type() == "one_hot") x = Squeeze(x, x.rank() - 1);
  const Value classes = Iota(op.builder(), op.Size("num_classes"));
  // The gather fails the run on a class that is out of range.
  x = op.Bool("allow_out_of_range") ? Cast(x, DataType::kInt64)
                                    : Gather(classes, x, 0);
  op.Set(Cast(Equal(Unsqueeze(x, x.rank()), classes),
              op.Type("dtype", DataType::kFloat32)));
}

void LowerSequenceMask(PaddleOp& op) {
  const Value lengths = op.Input("x");
  int64_t width = op.Int("maxlen", -1);
  if (width < 0) {
    const Value longest =
        Reduce("reduce_max", lengths, AxisRange(0, lengths.rank()));
    const std::vector<int64_t> known =
        op.walker()
            .Demand(Cast(longest, DataType::kInt64), "the longest length")
            .ToInts();
    width = known.empty() ? 0 : known[0];
  }
  const Value ends =
      Cast(IsFloat(lengths.dtype()) ? Unary("ceil", lengths) : lengths,
           DataType::kInt64);
  const Value mask =
      Less(Iota(op.builder(), width), Unsqueeze(ends, ends.rank()));
  op.Set(Cast(mask, op.Type("out_dtype", DataType::kInt64)));
}

}  // namespace

std::vector<Lowering> CreationLowerings() {
  return {
      {"full", "fill_constant", LowerFull},
      {"full_with_tensor(value shape)", "", LowerFull},
      {"empty(shape)", "empty", LowerFull},
      {"full_like,empty_like,fill(x value)",
       "fill_any_like,fill_any,fill_zeros_like", LowerFullLike},
      {"full_batch_size_like(x)", "fill_constant_batch_size_like(x=Input)",
       LowerFullBatchSizeLike},
      {"full_int_array", "", LowerIntArray},
      {"assign_value(target)",
       "assign_value(values=values|fp32_values|fp64_values|int32_values|"
       "int64_values|bool_values)",
       LowerAssignValue},
      {"arange,range_v2(start end step)", "range,range_v2", LowerArange},
      {"linspace(start stop num)", "linspace", LowerLinspace},
      {"logspace(start stop num base)", "logspace", LowerLogspace},
      {"one_hot(x num_classes)", "one_hot,one_hot_v2(num_classes=depth)",
       LowerOneHot},
      {"sequence_mask(x maxlen)", "sequence_mask -> Y", LowerSequenceMask},
  };
}

}  // namespace regatta::ops::lowering
