#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

using enum Precision;
using enum Sensitivity;

using FloatFunction = double (*)(double);
using IntFunction = int64_t (*)(int64_t);

struct Unary {
  const char* type;
  const char* summary;
  OpProperties properties = {};
  void (*gradient)(GradientContext&) = nullptr;
  FloatFunction on_floats = nullptr;
  IntFunction on_integers = nullptr;

  // Examples stay in this range, where the function is finite and tame.
  double low = -4;
  double high = 4;
};

int64_t Unchanged(int64_t x) { return x; }
int64_t Negate(int64_t x) { return Subtract(int64_t{0}, x); }

template <typename T>
T Sign(T x) {
  return IsNan(x) ? x : static_cast<T>((x > 0) - (x < 0));
}

template <typename T>
T Relu(T x) {
  return x > 0 ? x : 0;
}

double GeluByErf(double x) {
  return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
}

double GeluByTanh(double x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + std::tanh(kScale * (x + 0.044715 * x * x * x)));
}

// A formula takes the result's gradient, the operand and the result. Where
// there is a choice, it reads the result: the next op often keeps that anyway.
template <Term (*Formula)(Term g, Term x, Term y)>
void Chain(GradientContext& op) {
  op.Add(0, Formula(op.gradient(), op.input(0), op.output()));
}

void ZeroGradient(GradientContext&) {}

Term CastGradient(Term g, Term, Term) { return g; }
Term NegGradient(Term g, Term, Term) { return -g; }
Term AbsGradient(Term g, Term x, Term) { return g * Apply("sign", x); }
Term ExpGradient(Term g, Term, Term y) { return g * y; }
Term Expm1Gradient(Term g, Term, Term y) { return g * (y + 1); }
Term LogGradient(Term g, Term x, Term) { return g / x; }
Term Log1pGradient(Term g, Term x, Term) { return g / (x + 1); }
Term SqrtGradient(Term g, Term, Term y) { return g * 0.5 / y; }
Term RsqrtGradient(Term g, Term, Term y) { return g * -0.5 * y * y * y; }
Term SinGradient(Term g, Term x, Term) { return g * Apply("cos", x); }
Term CosGradient(Term g, Term x, Term) { return -(g * Apply("sin", x)); }
Term TanGradient(Term g, Term, Term y) { return g * (y * y + 1); }
Term AsinGradient(Term g, Term x, Term) {
  return g * Apply("rsqrt", 1 - x * x);
}
Term AcosGradient(Term g, Term x, Term y) { return -AsinGradient(g, x, y); }
Term AtanGradient(Term g, Term x, Term) { return g / (x * x + 1); }
Term TanhGradient(Term g, Term, Term y) { return g * (1 - y * y); }
Term SigmoidGradient(Term g, Term, Term y) { return g * (y * (1 - y)); }

Term ReluGradient(Term g, Term, Term y) {
  return SelectTerm(Apply("less", 0, y), g, 0);
}

Term ErfGradient(Term g, Term x, Term) {
  return g * (Apply("exp", -(x * x)) * (2 * std::numbers::inv_sqrtpi));
}

Term GeluSlopeByErf(Term x) {
  constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Term below = (Apply("erf", x * (1 / std::numbers::sqrt2)) + 1) * 0.5;
  return below + Apply("exp", x * x * -0.5) * x * kDensity;
}

Term GeluSlopeByTanh(Term x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kScale;
  const Term square = x * x;
  const Term t = Apply("tanh", (square * kCubic + kScale) * x);
  const Term inner = (square * (3 * kCubic) + kScale) * x;
  const Term half = (t + 1) * 0.5;
  return half * ((1 - t) * inner + 1);
}

void GeluGradient(GradientContext& op) {
  const Term x = Widened(op.input(0));
  const Term slope =
      op.attrs().Bool("approximate") ? GeluSlopeByTanh(x) : GeluSlopeByErf(x);
  op.Add(0, Widened(op.gradient()) * slope);
}

constexpr Unary kNeg = {"neg",
                        "Negation",
                        Regular(Elementwise(1, kFollows, kSmooth)),
                        Chain<NegGradient>,
                        [](double x) { return -x; },
                        Negate};

constexpr Unary kPlainOps[] = {
    {"abs", "Absolute value", Elementwise(1, kFollows), Chain<AbsGradient>,
     [](double x) { return std::fabs(x); },
     [](int64_t x) { return x < 0 ? Negate(x) : x; }},
    {"sign", "-1, 0 or 1", Elementwise(1, kFollows), ZeroGradient, Sign<double>,
     Sign<int64_t>},
    {"relu", "x if it is positive, or else 0",
     Elementwise(1, kFollows, kSmooth), Chain<ReluGradient>, Relu<double>,
     Relu<int64_t>},
    {"floor", "Rounds down", Elementwise(1, kFloat32, kRounds), ZeroGradient,
     [](double x) { return std::floor(x); }, Unchanged},
    {"ceil", "Rounds up", Elementwise(1, kFloat32, kRounds), ZeroGradient,
     [](double x) { return std::ceil(x); }, Unchanged},
    {"round", "Rounds to the nearest, and halves to even",
     Elementwise(1, kFloat32, kRounds), ZeroGradient,
     [](double x) { return std::nearbyint(x); }, Unchanged},
    {"trunc", "Rounds towards zero", Elementwise(1, kFloat32, kRounds),
     ZeroGradient, [](double x) { return std::trunc(x); }, Unchanged},
    {"exp", "Exponential", Elementwise(16), Chain<ExpGradient>,
     [](double x) { return std::exp(x); }},
    {"expm1", "exp(x) - 1", Elementwise(16), Chain<Expm1Gradient>,
     [](double x) { return std::expm1(x); }},
    {"log", "Natural logarithm", Elementwise(16), Chain<LogGradient>,
     [](double x) { return std::log(x); }, nullptr, 0.125},
    {"log1p", "log(1 + x)", Elementwise(16), Chain<Log1pGradient>,
     [](double x) { return std::log1p(x); }, nullptr, -0.75},
    {"sqrt", "Square root", Elementwise(6), Chain<SqrtGradient>,
     [](double x) { return std::sqrt(x); }, nullptr, 0},
    {"rsqrt", "1 / sqrt(x)", Elementwise(6), Chain<RsqrtGradient>,
     [](double x) { return 1 / std::sqrt(x); }, nullptr, 0.125},
    {"sin", "Sine", Elementwise(16, kFloat32, kPeriodic), Chain<SinGradient>,
     [](double x) { return std::sin(x); }},
    {"cos", "Cosine", Elementwise(16, kFloat32, kPeriodic), Chain<CosGradient>,
     [](double x) { return std::cos(x); }},
    {"tan", "Tangent", Elementwise(24, kFloat32, kPeriodic), Chain<TanGradient>,
     [](double x) { return std::tan(x); }, nullptr, -1, 1},
    {"asin", "Inverse sine", Elementwise(24), Chain<AsinGradient>,
     [](double x) { return std::asin(x); }, nullptr, -1, 1},
    {"acos", "Inverse cosine", Elementwise(24), Chain<AcosGradient>,
     [](double x) { return std::acos(x); }, nullptr, -1, 1},
    {"atan", "Inverse tangent", Elementwise(24), Chain<AtanGradient>,
     [](double x) { return std::atan(x); }},
    {"tanh", "Hyperbolic tangent", Elementwise(24, kFollows, kSmooth),
     Chain<TanhGradient>, [](double x) { return std::tanh(x); }},
    {"erf", "Error function", Elementwise(24, kFollows, kSmooth),
     Chain<ErfGradient>, [](double x) { return std::erf(x); }},
    {"sigmoid", "1 / (1 + exp(-x))", Elementwise(24, kFollows, kSmooth),
     Chain<SigmoidGradient>, [](double x) { return 1 / (1 + std::exp(-x)); }},
};

void Map(const Tensor& x, Tensor& result, FloatFunction on_floats,
         IntFunction on_integers) {
  const int64_t count = x.num_elements();
  VisitDataType(x.dtype(), [&]<typename T>(T) {
    std::transform(x.data<T>(), x.data<T>() + count, result.data<T>(),
                   [=](T value) {
                     if constexpr (std::is_floating_point_v<T>) {
                       return static_cast<T>(on_floats(value));
                     } else {
                       return static_cast<T>(on_integers(value));
                     }
                   });
  });
}

Signature UnarySignature(const OpView& op) {
  return ElementwiseSignature({op.inputs[0].shape}, op.outputs[0].shape);
}

OpDef Define(const Unary& op) {
  const Accepts accepts = op.on_integers == nullptr ? Accepts::kFloats
                          : op.on_floats == nullptr ? Accepts::kBits
                                                    : Accepts::kNumbers;
  OpDef def{.type = op.type,
            .summary = op.summary,
            .gradient = op.gradient,
            .properties = op.properties};
  def.infer = [accepts](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, accepts));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.signature = UnarySignature;
  def.evaluate = [op](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    Map(inputs[0], outputs[0], op.on_floats, op.on_integers);
    return absl::OkStatus();
  };
  def.example = [op, accepts](ExampleSource& source) {
    const TensorType type{
        accepts == Accepts::kFloats ? source.FloatType() : source.NumberType(),
        source.RandomShape(0, 4)};
    return OpExample{{source.Data(type, op.low, op.high)}};
  };
  return def;
}

OpDef Neg() {
  OpDef def = Define(kNeg);
  def.signature = [](const OpView& op) {
    Signature signature = UnarySignature(op);
    signature.linear = {{Reduction::kSum, {0}}};
    return signature;
  };
  return def;
}

OpDef Not() {
  OpDef def =
      Define({"not", "Logical or bitwise complement", Regular(Elementwise(1)),
              nullptr, nullptr, [](int64_t x) { return ~x; }});
  def.evaluate = [bitwise = def.evaluate](const ir::Attrs& attrs, Inputs inputs,
                                          Outputs outputs) {
    if (inputs[0].dtype() != DataType::kBool) {
      return bitwise(attrs, inputs, outputs);
    }
    Map(inputs[0], outputs[0], nullptr, [](int64_t x) { return x ^ 1; });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{
        {source.Data({source.Bool() ? DataType::kBool : source.IndexType(),
                      source.RandomShape(0, 4)})}};
  };
  return def;
}

OpDef Gelu() {
  OpDef def = Define({"gelu", "Gaussian error linear unit",
                      Elementwise(40, kFollows, kSmooth), GeluGradient});
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kFloats));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {Optional("approximate")}));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    Map(inputs[0], outputs[0],
        attrs.Bool("approximate") ? GeluByTanh : GeluByErf, nullptr);
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{
        {source.Data({source.FloatType(), source.RandomShape(0, 4)})},
        {{"approximate", source.Bool()}}};
  };
  return def;
}

OpDef StopGradient() {
  OpDef def = Define(
      {"stop_gradient", "The identity, through which no gradient passes"});
  def.properties = {.kind = OpKind::kAlias,
                    .precision = kFollows,
                    .operations = 0,
                    .is_regular = true,
                    .stops_gradient = true};
  def.signature = [](const OpView& op) {
    Signature signature = UnarySignature(op);
    signature.linear = MovementLinearity(op.inputs[0].dtype, {0});
    return signature;
  };
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    CopyAll(inputs[0], outputs[0]);
    return absl::OkStatus();
  };
  return def;
}

OpDef IsNanOp() {
  OpDef def{.type = "is_nan", .summary = "Whether an element is NaN"};
  def.properties = {
      .kind = OpKind::kElementwise, .precision = kFollows, .operations = 1};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kNumbers));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
    return OneResult(DataType::kBool, inputs[0].shape);
  };
  def.signature = UnarySignature;
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    VisitDataType(inputs[0].dtype(), [&]<typename T>(T) {
      const T* x = inputs[0].data<T>();
      std::transform(x, x + inputs[0].num_elements(), outputs[0].data<bool>(),
                     IsNan<T>);
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const TensorType type{source.FloatType(), source.RandomShape(0, 4)};
    std::vector<double> values(type.num_elements());
    for (double& value : values) value = source.Bool() ? std::nan("") : 1;
    return OpExample{{Tensor::FromDoubles(type, values)}};
  };
  return def;
}

OpDef Cast() {
  OpDef def{.type = "cast", .summary = "Converts to another dtype"};
  def.properties = {.kind = OpKind::kCast,
                    .precision = kFollows,
                    .operations = 1,
                    .is_regular = true};
  def.gradient = Chain<CastGradient>;
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kComputable));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"dtype"}}));
    REGATTA_ASSIGN_OR_RETURN(const DataType dtype,
                             ReadDataType(attrs, Accepts::kComputable));
    return OneResult(dtype, inputs[0].shape);
  };
  def.signature = UnarySignature;
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    ConvertAll(inputs[0], outputs[0]);
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{
        {source.Data({source.AnyType(), source.RandomShape(0, 4)})},
        {{"dtype", source.AnyType()}}};
  };
  return def;
}

}  // namespace

// neg abs sign relu (x)         numbers; sign keeps a NaN, and relu(NaN) is 0
// floor ceil round trunc (x)    numbers; round takes halves to the even side
// exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan tanh erf sigmoid
//   (x)                         floats
// gelu(x; [approximate])        floats; by tanh if approximate, or else by erf
// stop_gradient(x)              floats; x itself, but no gradient passes
// not(x)                        bool, or bitwise on integers
// is_nan(x) -> bool             numbers
// cast(x; dtype) -> dtype       bool and numbers. To bool is `x != 0`. A float
//   goes towards zero; NaN or a value out of range gives the lowest int32 or
//   int64, and uint8 is the low byte of the int32.
std::vector<OpDef> UnaryOps() {
  std::vector<OpDef> defs = {Neg(),     Not(),  Gelu(),
                             IsNanOp(), Cast(), StopGradient()};
  for (const Unary& op : kPlainOps) defs.push_back(Define(op));
  return defs;
}

}  // namespace regatta::ops
