#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "framework/base/data_type.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// These have a core op of the same name.
void LowerOnNumbers(PaddleOp& op) { op.Set(Unary(op.type(), op.Input("x"))); }
void LowerOnFloats(PaddleOp& op) {
  op.Set(Unary(op.type(), AsFloat(op.Input("x"))));
}

template <Value (*Formula)(Value)>
void LowerFormula(PaddleOp& op) {
  op.Set(Formula(AsFloat(op.Input("x"))));
}

Value Reciprocal(Value x) { return 1 / x; }
Value Log2(Value x) { return Log(x) * std::numbers::log2e; }
Value Log10(Value x) { return Log(x) * std::numbers::log10e; }

// The forms below stay accurate near 0 and 1, and do not overflow early.
Value Cosh(Value x) {
  return Exp(x - std::numbers::ln2) + Exp(-std::numbers::ln2 - x);
}

Value Sinh(Value x) { return Tanh(x) * Cosh(x); }

constexpr double kLarge = 1e9;  // Beyond this, x * x + 1 is x * x.

Value Asinh(Value x) {
  const Value sign = Where(Less(x, 0), x.Like(-1), 1);
  const Value size = x * sign;
  const Value is_near = Less(size, kLarge);
  const Value small = SafeOutside(is_near, size, 1);
  const Value square = small * small;
  const Value near = Log1p(small + square / (1 + Sqrt(1 + square)));
  const Value far = Log(SafeOutside(Not(is_near), size, 1)) + std::numbers::ln2;
  return sign * Where(is_near, near, far);
}

Value Acosh(Value x) {
  const Value near = Log1p(x - 1 + Sqrt(x - 1) * Sqrt(x + 1));
  return Where(Less(x, kLarge), near, Log(x) + std::numbers::ln2);
}

Value Atanh(Value x) { return (Log1p(x) - Log1p(-x)) * 0.5; }

void LowerSquare(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(x * x);
}

void LowerRound(PaddleOp& op) {
  const Value x = op.Input("x");
  const double decimals = op.Float("decimals");
  const double unit = std::pow(10, std::abs(decimals));
  if (decimals == 0 || !IsFloat(x.dtype())) {
    op.Set(Unary("round", x));
  } else if (decimals > 0) {
    op.Set(Unary("round", x * unit) / unit);
  } else {
    op.Set(Unary("round", x / unit) * unit);
  }
}

void LowerLogit(PaddleOp& op) {
  Value x = op.Input("x");
  const double margin = op.Float("eps", 1e-6);
  if (margin != 0) x = Clamp(x, margin, std::max(margin, 1 - margin));
  op.Set(Log(x / (1 - x)));
}

}  // namespace

std::vector<Lowering> MathLowerings() {
  return {
      {"abs,sign,floor,ceil,trunc(x)", "abs,sign,floor,ceil,trunc",
       LowerOnNumbers},
      {"exp,expm1,log,log1p,sqrt,rsqrt,erf(x)",
       "exp,expm1,log,log1p,sqrt,rsqrt,erf", LowerOnFloats},
      {"sin,cos,tan,asin,acos,atan,tanh,sigmoid(x)",
       "sin,cos,tan,asin,acos,atan,tanh,sigmoid", LowerOnFloats},
      {"reciprocal(x)", "reciprocal", LowerFormula<Reciprocal>},
      {"log2(x)", "log2", LowerFormula<Log2>},
      {"log10(x)", "log10", LowerFormula<Log10>},
      {"sinh(x)", "sinh", LowerFormula<Sinh>},
      {"cosh(x)", "cosh", LowerFormula<Cosh>},
      {"asinh(x)", "asinh", LowerFormula<Asinh>},
      {"acosh(x)", "acosh", LowerFormula<Acosh>},
      {"atanh(x)", "atanh", LowerFormula<Atanh>},
      {"square(x)", "square", LowerSquare},
      {"round,rint(x)", "round,rint", LowerRound},
      {"logit(x)", "logit", LowerLogit},
  };
}

}  // namespace regatta::ops::lowering
