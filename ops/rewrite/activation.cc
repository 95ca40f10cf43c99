#include "ops/rewrite/activation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/core/function.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::rewrite {
namespace {

constexpr size_t kMaxOps = 16;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Coefficients of 1, x, x^2 and x^3.
using Polynomial = std::array<double, 4>;
constexpr Polynomial kZero = {};
constexpr Polynomial kOne = {1};
constexpr Polynomial kX = {0, 1};
constexpr Polynomial kHalfX = {0, 0.5};

int Degree(const Polynomial& p) {
  int degree = 3;
  while (degree > 0 && p[degree] == 0) --degree;
  return degree;
}

// Equal but for the rounding of float32 constants.
bool Near(const Polynomial& a, const Polynomial& b) {
  return std::ranges::equal(a, b, [](double u, double v) {
    return std::abs(u - v) <= 1e-6 * std::abs(v);
  });
}

std::optional<Polynomial> Product(const Polynomial& a, const Polynomial& b) {
  if (Degree(a) + Degree(b) > 3) return std::nullopt;
  Polynomial product = {};
  for (int i = 0; i <= Degree(a); ++i) {
    for (int j = 0; j <= Degree(b); ++j) product[i + j] += a[i] * b[j];
  }
  return product;
}

// plain(x) + factor(x) * gate(argument(x)), where the gate is a unary op's
// type, "gelu_tanh" or "clamp", or is empty if there is none.
struct Formula {
  Polynomial plain = kZero;
  Polynomial factor = kZero;
  std::string_view gate;
  Polynomial argument = kZero;
  double low = -kInfinity;
  double high = kInfinity;

  bool is_polynomial() const { return gate.empty(); }
  bool is_number() const { return is_polynomial() && Degree(plain) == 0; }
  bool is_bare_gate() const { return plain == kZero && factor == kOne; }
};

std::optional<Formula> Sum(const Formula& a, const Formula& b) {
  if (!b.is_polynomial()) {
    return a.is_polynomial() ? Sum(b, a) : std::nullopt;
  }
  Formula sum = a;
  for (size_t i = 0; i < sum.plain.size(); ++i) sum.plain[i] += b.plain[i];
  return sum;
}

std::optional<Formula> Product(const Formula& a, const Formula& b) {
  if (!b.is_polynomial()) {
    return a.is_polynomial() ? Product(b, a) : std::nullopt;
  }
  const auto plain = Product(a.plain, b.plain);
  const auto factor = Product(a.factor, b.plain);
  if (!plain || !factor) return std::nullopt;
  Formula product = a;
  product.plain = *plain;
  product.factor = *factor;
  return product;
}

std::optional<Formula> Gated(std::string_view gate, const Formula& a) {
  if (!a.is_polynomial()) return std::nullopt;
  return Formula{.factor = kOne, .gate = gate, .argument = a.plain};
}

std::optional<Formula> Clamped(const Formula& a, double low, double high) {
  std::optional<Formula> clamp =
      a.gate == "clamp" && a.is_bare_gate() ? a : Gated("clamp", a);
  if (!clamp || std::isnan(low) || std::isnan(high)) return std::nullopt;
  clamp->low = std::max(clamp->low, low);
  clamp->high = std::min(clamp->high, high);
  return clamp->low <= clamp->high ? clamp : std::nullopt;
}

std::optional<Formula> ApplyUnary(const ir::Op& op, const Formula& a) {
  if (op.type == "gelu" && op.attrs.Bool("approximate")) {
    return Gated("gelu_tanh", a);
  }
  if (op.type == "relu" || op.type == "gelu" || op.type == "sigmoid" ||
      op.type == "tanh" || op.type == "erf") {
    return Gated(op.type, a);
  }
  return std::nullopt;
}

std::optional<Formula> ApplyBinary(std::string_view type, const Formula& a,
                                   const Formula& b) {
  if (type == "add") return Sum(a, b);
  if (type == "mul") return Product(a, b);
  if ((type == "max" || type == "min") && !b.is_number() && a.is_number()) {
    return ApplyBinary(type, b, a);
  }
  if (!b.is_number()) return std::nullopt;
  const double number = b.plain[0];
  if (type == "sub") return Sum(a, {.plain = {-number}});
  if (type == "div") return Product(a, Formula{.plain = {1 / number}});
  if (type == "max") return Clamped(a, number, kInfinity);
  if (type == "min") return Clamped(a, -kInfinity, number);
  if (type == "pow" && (number == 2 || number == 3)) {
    const std::optional<Formula> square = Product(a, a);
    return square && number == 3 ? Product(*square, a) : square;
  }
  return std::nullopt;
}

std::optional<fused::Activation> RecogniseClamp(const Formula& f) {
  const bool gated = f.factor == Polynomial{0, f.factor[1]} && f.factor[1] > 0;
  const double scale = gated ? f.factor[1] : 1;
  const fused::Activation clamp = {gated ? fused::Activation::Kind::kGatedClamp
                                         : fused::Activation::Kind::kClamp,
                                   static_cast<float>(scale * f.argument[1]),
                                   static_cast<float>(scale * f.argument[0]),
                                   static_cast<float>(scale * f.low),
                                   static_cast<float>(scale * f.high)};
  if (f.plain != kZero || (!gated && f.factor != kOne) ||
      Degree(f.argument) != 1 || !std::isnormal(clamp.slope) ||
      !std::isfinite(clamp.offset)) {
    return std::nullopt;
  }
  return clamp;
}

std::optional<fused::Activation> Recognise(const Formula& f) {
  if (f.gate == "clamp") return RecogniseClamp(f);
  using Kind = fused::Activation::Kind;
  constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr struct {
    Kind kind;
    Formula formula;
  } kKnown[] = {
      {Kind::kRelu, {kZero, kOne, "relu", kX}},
      {Kind::kSigmoid, {kZero, kOne, "sigmoid", kX}},
      {Kind::kSilu, {kZero, kX, "sigmoid", kX}},
      {Kind::kGeluErf, {kZero, kOne, "gelu", kX}},
      {Kind::kGeluErf, {kHalfX, kHalfX, "erf", {0, kRootOfHalf}}},
      {Kind::kGeluTanh, {kZero, kOne, "gelu_tanh", kX}},
      {Kind::kGeluTanh,
       {kHalfX, kHalfX, "tanh", {0, kSlope, 0, kSlope * 0.044715}}},
  };
  for (const auto& [kind, known] : kKnown) {
    if (f.gate == known.gate && Near(f.plain, known.plain) &&
        Near(f.factor, known.factor) && Near(f.argument, known.argument)) {
      return fused::Activation{kind};
    }
  }
  return std::nullopt;
}

using Formulas = absl::flat_hash_map<ir::ValueId, Formula>;

std::optional<Formula> FormulaOf(const Editor& editor, const ir::Op& op,
                                 const Formulas& formulas) {
  std::vector<Formula> operands;
  for (const ir::ValueId input : op.inputs) {
    if (const auto found = formulas.find(input); found != formulas.end()) {
      operands.push_back(found->second);
    } else if (const std::optional<double> number = editor.ScalarOf(input)) {
      operands.push_back({.plain = {*number}});
    } else {
      return std::nullopt;
    }
  }
  if (operands.size() == 1) return ApplyUnary(op, operands[0]);
  if (operands.size() != 2) return std::nullopt;
  return ApplyBinary(op.type, operands[0], operands[1]);
}

}  // namespace

std::optional<ActivationMatch> MatchActivation(const Editor& editor,
                                               ir::ValueId x) {
  Formulas formulas = {{x, {.plain = kX}}};
  std::optional<ActivationMatch> best;
  std::vector<const ir::Op*> ops;
  // Uses of the values so far by ops that are not yet taken, earliest first.
  std::multiset<const ir::Op*> uses;
  ir::ValueId newest = x;
  while (ops.size() < kMaxOps) {
    const auto readers = editor.ReadersOf(newest);
    uses.insert(readers.begin(), readers.end());
    const ir::Op* op = uses.empty() ? nullptr : *uses.begin();
    if (op == nullptr || editor.IsTaken(*op) || op->outputs.size() != 1 ||
        editor.TypeOf(op->outputs[0]) != editor.TypeOf(x)) {
      break;
    }
    const std::optional<Formula> formula = FormulaOf(editor, *op, formulas);
    if (!formula) break;
    uses.erase(op);
    ops.push_back(op);
    newest = op->outputs[0];
    formulas[newest] = *formula;
    if (const auto activation = Recognise(*formula);
        activation && uses.empty()) {
      best = {*activation, ops};
    }
  }
  return best;
}

}  // namespace regatta::rewrite
