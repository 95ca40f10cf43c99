#include "paddle2cinn/lower/elementwise.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "paddle2cinn/loop/body.h"
#include "paddle2cinn/loop/expr.h"

namespace regatta::cinn {
namespace {

using enum Opcode;
using Operands = absl::Span<const Expr>;

// The core ops that are the opcode of the same name.
constexpr Opcode kSameAsOp[] = {
    kSelect, kEqual, kLess,  kLessEqual, kAdd,     kSub,  kMul,   kMax,   kMin,
    kAnd,    kOr,    kXor,   kSqrt,      kFloor,   kCeil, kRound, kTrunc, kExp,
    kExpm1,  kLog,   kLog1p, kSin,       kCos,     kTan,  kAsin,  kAcos,  kAtan,
    kAtan2,  kTanh,  kErf,   kPow,       kSigmoid, kGelu};

Expr Sign(Expr x) {
  const Expr negative = Select(x < 0, x.Constant(-1), 0);
  return Select(Equal(x, x), Select(0 < x, 1, negative), x);
}

// What an integer division really divides by: never 0, and never -1, over which
// the lowest integer would trap.
Expr SafeDivisor(Expr b) {
  if (IsFloat(b.dtype())) return b;
  const Expr is_zero = Equal(b, 0);
  is_zero.FailIfTrue();
  const bool is_signed = b.dtype() != DataType::kUInt8;
  return Select(is_signed ? is_zero | Equal(b, -1) : is_zero, 1, b);
}

Expr Divide(Expr a, Expr b) {
  const Expr quotient = a / SafeDivisor(b);
  if (IsFloat(a.dtype()) || a.dtype() == DataType::kUInt8) return quotient;
  return Select(Equal(b, -1), -a, quotient);
}

Expr Remainder(Expr a, Expr b) {
  return Expr::Apply(kRem, {a, SafeDivisor(b)});
}

// Whether rounding the quotient towards zero rounded it up.
Expr RoundedUp(Expr rest, Expr b) {
  return ~Equal(rest, 0) & ((rest < 0) ^ (b < 0));
}

Expr FloorDivide(Expr a, Expr b) {
  return Divide(a, b) - RoundedUp(Remainder(a, b), b).Cast(a.dtype());
}

Expr Modulo(Expr a, Expr b) {
  const Expr rest = Remainder(a, b);
  return Select(RoundedUp(rest, b), rest + b, rest);
}

struct Composite {
  std::string_view type;
  Expr (*lower)(Operands);
};

constexpr Composite kComposites[] = {
    {"neg", [](Operands x) { return -x[0]; }},
    {"not", [](Operands x) { return ~x[0]; }},
    {"abs", [](Operands x) { return Abs(x[0]); }},
    {"sign", [](Operands x) { return Sign(x[0]); }},
    {"relu", [](Operands x) { return Select(0 < x[0], x[0], 0); }},
    {"rsqrt", [](Operands x) { return 1 / Expr::Apply(kSqrt, x); }},
    {"is_nan", [](Operands x) { return ~Equal(x[0], x[0]); }},
    {"div", [](Operands x) { return Divide(x[0], x[1]); }},
    {"floor_div", [](Operands x) { return FloorDivide(x[0], x[1]); }},
    {"mod", [](Operands x) { return Modulo(x[0], x[1]); }},
};

const Composite* FindComposite(std::string_view type) {
  const auto* found = std::ranges::find(kComposites, type, &Composite::type);
  return found == std::end(kComposites) ? nullptr : found;
}

std::optional<Opcode> FindOpcode(std::string_view type) {
  const auto* found = std::ranges::find(kSameAsOp, type, OpcodeName);
  return found == std::end(kSameAsOp) ? std::nullopt : std::optional(*found);
}

// Unlike sqrt, this takes -0 to 0 and minus infinity to infinity.
Expr HalfPower(Expr x) {
  return Select(Equal(x, -INFINITY), INFINITY, Abs(Expr::Apply(kSqrt, {x})));
}

std::optional<Expr> LowerPower(Expr base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == 4) return LowerPower(base * base, 2);
  if (exponent == 0.5) return HalfPower(base);
  if (exponent == -0.5) return 1 / HalfPower(base);
  if (exponent == -1 || exponent == -2) return LowerPower(1 / base, -exponent);
  return std::nullopt;
}

}  // namespace

bool HasArithmeticFor(std::string_view type) {
  return FindComposite(type) != nullptr || FindOpcode(type).has_value() ||
         ReductionOpcode(type).has_value();
}

Expr LowerElementwise(std::string_view type, DataType dtype, bool approximate,
                      Operands operands) {
  if (const Composite* op = FindComposite(type)) return op->lower(operands);
  const Opcode opcode = approximate ? kGeluTanh : *FindOpcode(type);
  const bool rounds = opcode >= kFloor && opcode <= kTrunc;
  return rounds && !IsFloat(dtype) ? operands[0]
                                   : Expr::Apply(opcode, operands);
}

std::optional<Expr> LowerWithConstant(std::string_view type, Expr first,
                                      double last) {
  return type == "pow" ? LowerPower(first, last) : std::nullopt;
}

std::optional<Opcode> ReductionOpcode(std::string_view type) {
  if (type == "reduce_sum") return kAdd;
  if (type == "reduce_prod") return kMul;
  if (type == "reduce_max") return kMax;
  if (type == "reduce_min") return kMin;
  return std::nullopt;
}

}  // namespace regatta::cinn
