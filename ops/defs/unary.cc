#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>
#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

using FloatFunction = double (*)(double);
using IntFunction = int64_t (*)(int64_t);

struct Unary {
  const char* type;
  const char* summary;
  FloatFunction on_floats;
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

constexpr Unary kNeg = {"neg", "Negation", [](double x) { return -x; }, Negate};

constexpr Unary kPlainOps[] = {
    {"abs", "Absolute value", [](double x) { return std::fabs(x); },
     [](int64_t x) { return x < 0 ? Negate(x) : x; }},
    {"sign", "-1, 0 or 1", Sign<double>, Sign<int64_t>},
    {"relu", "x if it is positive, or else 0", Relu<double>, Relu<int64_t>},
    {"floor", "Rounds down", [](double x) { return std::floor(x); }, Unchanged},
    {"ceil", "Rounds up", [](double x) { return std::ceil(x); }, Unchanged},
    {"round", "Rounds to the nearest, and halves to even",
     [](double x) { return std::nearbyint(x); }, Unchanged},
    {"trunc", "Rounds towards zero", [](double x) { return std::trunc(x); },
     Unchanged},
    {"exp", "Exponential", [](double x) { return std::exp(x); }},
    {"expm1", "exp(x) - 1", [](double x) { return std::expm1(x); }},
    {"log", "Natural logarithm", [](double x) { return std::log(x); }, nullptr,
     0.125},
    {"log1p", "log(1 + x)", [](double x) { return std::log1p(x); }, nullptr,
     -0.75},
    {"sqrt", "Square root", [](double x) { return std::sqrt(x); }, nullptr, 0},
    {"rsqrt", "1 / sqrt(x)", [](double x) { return 1 / std::sqrt(x); }, nullptr,
     0.125},
    {"sin", "Sine", [](double x) { return std::sin(x); }},
    {"cos", "Cosine", [](double x) { return std::cos(x); }},
    {"tan", "Tangent", [](double x) { return std::tan(x); }, nullptr, -1, 1},
    {"asin", "Inverse sine", [](double x) { return std::asin(x); }, nullptr, -1,
     1},
    {"acos", "Inverse cosine", [](double x) { return std::acos(x); }, nullptr,
     -1, 1},
    {"atan", "Inverse tangent", [](double x) { return std::atan(x); }},
    {"tanh", "Hyperbolic tangent", [](double x) { return std::tanh(x); }},
    {"erf", "Error function", [](double x) { return std::erf(x); }},
    {"sigmoid", "1 / (1 + exp(-x))",
     [](double x) { return 1 / (1 + std::exp(-x)); }},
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
  OpDef def{.type = op.type, .summary = op.summary};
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
  OpDef def = Define({"not", "Logical or bitwise complement", nullptr,
                      [](int64_t x) { return ~x; }});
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
  OpDef def{.type = "gelu", .summary = "Gaussian error linear unit"};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kFloats));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {Optional("approximate")}));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.signature = UnarySignature;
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

OpDef IsNanOp() {
  OpDef def{.type = "is_nan", .summary = "Whether an element is NaN"};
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

std::vector<OpDef> UnaryOps() {
  std::vector<OpDef> defs = {Neg(), Not(), Gelu(), IsNanOp(), Cast()};
  for (const Unary& op : kPlainOps) defs.push_back(Define(op));
  return defs;
}

}  // namespace regatta::ops
