#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "framework/base/data_type.h"
#include "ops/import/broadcasting.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

Value NotEqual(Operand a, Operand b) { return Not(Equal(a, b)); }
Value Greater(Operand a, Operand b) { return Less(b, a); }
Value GreaterEqual(Operand a, Operand b) { return LessEqual(b, a); }
Value AsBool(Value x) { return Cast(x, DataType::kBool); }

Value All(Value x) {
  return Reshape(Reduce("reduce_min", x, AxisRange(0, x.rank())), {});
}

Value IsInf(Value x) {
  return Equal(Abs(AsFloat(x)), std::numeric_limits<double>::infinity());
}

Value IsFinite(Value x) {
  return Less(Abs(AsFloat(x)), std::numeric_limits<double>::infinity());
}

Value LogicalNot(Value x) { return Not(AsBool(x)); }

template <Value (*Test)(Value)>
void LowerUnary(PaddleOp& op) {
  op.Set(Test(op.Input("x")));
}

// "and" for logical_and and bitwise_and.
std::string_view CoreName(const PaddleOp& op) {
  return op.type().substr(op.type().find('_') + 1);
}

void LowerLogical(PaddleOp& op) {
  const Value x = AsBool(op.Input("x"));
  op.Set(Binary(CoreName(op), x, AsBool(op.Input("y"))));
}

void LowerBitwise(PaddleOp& op) {
  const auto [x, y] = ReadOperands(op);
  op.Set(Binary(CoreName(op), x, y));
}

// A shift by the whole width or more, or by less than 0, leaves only the sign.
void LowerShift(PaddleOp& op) {
  const auto [x, y] = ReadOperands(op);
  const bool left = op.type() == "bitwise_left_shift";
  if (!op.Bool("is_arithmetic", true) && !left && x.dtype() != DataType::kUInt8)
    op.Refuse("is_arithmetic");
  const auto width = static_cast<double>(8 * SizeOf(x.dtype()));
  const Value not_negative = LessEqual(0, y);
  const Value bits = Where(And(not_negative, Less(y, width)), y, width);
  // In three parts, as the whole power of 2 may overflow.
  Value result = x;
  for (const double part : {0, 1, 2}) {
    const Value factor = Pow(2, (bits + part) / 3);
    result = Binary(left ? "mul" : "floor_div", result, factor);
  }
  op.Set(result);
}

Value IsClose(PaddleOp& op) {
  const auto tolerance = [&](std::string_view name, double fallback) {
    if (op.IsTensor(name)) return op.Float(name);
    const std::string text = op.String(name);
    double number = fallback;
    if (!text.empty() && !absl::SimpleAtod(text, &number)) op.Refuse(name);
    return number;
  };
  const Value x = Cast(op.Input("x"), DataType::kFloat64);
  const Value y = Cast(op.Input("y"), DataType::kFloat64);
  const Value bound =
      Abs(y) * tolerance("rtol", 1e-5) + tolerance("atol", 1e-8);
  const Value close = Or(Equal(x, y), LessEqual(Abs(x - y), bound));
  return op.Bool("equal_nan") ? Or(close, And(IsNan(x), IsNan(y))) : close;
}

void LowerIsClose(PaddleOp& op) { op.Set(IsClose(op)); }
void LowerAllClose(PaddleOp& op) { op.Set(All(IsClose(op))); }

void LowerEqualAll(PaddleOp& op) {
  const auto [x, y] = ReadOperands(op);
  op.Set(x.shape() == y.shape() ? All(Equal(x, y))
                                : Fill(op.builder(), DataType::kBool, {}, 0));
}

void LowerWhere(PaddleOp& op) {
  const auto [x, y] = ReadOperands(op);
  op.Set(Where(AsBool(op.Input("condition")), x, y));
}

void LowerMaskedFill(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value value = Cast(op.Input("value"), x.dtype());
  op.Set(Where(AsBool(op.Input("mask")),
               value.num_elements() == 1 ? Reshape(value, {}) : value, x));
}

}  // namespace

std::vector<Lowering> LogicLowerings() {
  return {
      {"equal(x y)", "equal", LowerBinary<Equal>},
      {"not_equal(x y)", "not_equal", LowerBinary<NotEqual>},
      {"less_than(x y)", "less_than", LowerBinary<Less>},
      {"less_equal(x y)", "less_equal", LowerBinary<LessEqual>},
      {"greater_than(x y)", "greater_than", LowerBinary<Greater>},
      {"greater_equal(x y)", "greater_equal", LowerBinary<GreaterEqual>},
      {"logical_and,logical_or,logical_xor(x y)",
       "logical_and,logical_or,logical_xor", LowerLogical},
      {"logical_not(x)", "logical_not", LowerUnary<LogicalNot>},
      {"bitwise_and,bitwise_or,bitwise_xor(x y)",
       "bitwise_and,bitwise_or,bitwise_xor", LowerBitwise},
      {"bitwise_left_shift,bitwise_right_shift(x y)",
       "bitwise_left_shift,bitwise_right_shift", LowerShift},
      {"bitwise_not(x)", "bitwise_not", LowerUnary<Not>},
      {"isnan(x)", "isnan_v2", LowerUnary<IsNan>},
      {"isinf(x)", "isinf_v2", LowerUnary<IsInf>},
      {"isfinite(x)", "isfinite_v2", LowerUnary<IsFinite>},
      {"isclose(x y rtol atol)", "isclose(x=Input y=Other)", LowerIsClose},
      {"allclose(x y rtol atol)", "allclose(x=Input y=Other)", LowerAllClose},
      {"equal_all(x y)", "equal_all", LowerEqualAll},
      {"where(condition x y)", "where", LowerWhere},
      {"masked_fill(x mask value)", "masked_fill", LowerMaskedFill},
  };
}

}  // namespace regatta::ops::lowering
