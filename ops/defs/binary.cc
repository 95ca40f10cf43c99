#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/strings/str_join.h"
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

using Linear = std::vector<Linearity>;

using enum Precision;
using enum Sensitivity;

struct Binary {
  const char* type;
  const char* summary;
  OpProperties properties;
  void (*gradient)(GradientContext&);
  Accepts accepts;
  double (*on_floats)(double, double);
  int64_t (*on_integers)(int64_t, int64_t);  // Bools too.
  Linear (*linear)(DataType) = nullptr;
  bool needs_positive_base = false;  // In examples, to stay finite.

  bool compares() const { return properties.sensitivity == kCompares; }
  bool divides() const {
    return properties.failure == Failure::kDivisionByZero;
  }
};

// The lowest integer over -1 overflows, so -1 is handled apart in these three.
int64_t Divide(int64_t a, int64_t b) {
  return b == -1 ? Multiply(a, b) : a / b;
}

int64_t FloorDivide(int64_t a, int64_t b) {
  if (b == -1) return Multiply(a, b);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

int64_t Modulo(int64_t a, int64_t b) {
  const int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double Modulo(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Not floor(a / b), which rounds up to a whole number too soon: 1 over 0.1
// is 9.
double FloorDivide(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  double quotient = std::round((a - rest) / b);
  if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

int64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0) {
    if (base != 1 && base != -1) return 0;
    exponent &= 1;
  }
  int64_t result = 1;
  for (; exponent > 0; exponent >>= 1, base = Multiply(base, base)) {
    if ((exponent & 1) != 0) result = Multiply(result, base);
  }
  return result;
}

template <typename T>
T Equal(T a, T b) {
  return a == b;
}
template <typename T>
T Less(T a, T b) {
  return a < b;
}
template <typename T>
T LessEqual(T a, T b) {
  return a <= b;
}

Linear Additive(DataType) { return {{Reduction::kSum, {0, 1}}}; }

Linear Bilinear(DataType) {
  return {{Reduction::kSum, {0}}, {Reduction::kSum, {1}}};
}

Linear LinearInFloatDividend(DataType dtype) {
  return IsFloat(dtype) ? Linear{{Reduction::kSum, {0}}} : Linear{};
}

// Unlike a sum, a maximum does not mind meeting an operand on every rank.
template <Reduction kReduction>
Linear Idempotent(DataType) {
  return {{kReduction, {0, 1}}, {kReduction, {0}}, {kReduction, {1}}};
}

template <Reduction kReduction>
Linear IdempotentOnBools(DataType dtype) {
  return dtype == DataType::kBool ? Idempotent<kReduction>(dtype) : Linear{};
}

void AddGradient(GradientContext& op) {
  op.Add(0, op.gradient());
  op.Add(1, op.gradient());
}

void SubGradient(GradientContext& op) {
  op.Add(0, op.gradient());
  if (op.Needs(1)) op.Add(1, -SumToShape(op.gradient(), op.input(1).shape()));
}

void MulGradient(GradientContext& op) {
  if (op.input(0).id == op.input(1).id) {
    op.Add(0, op.gradient() * op.input(0) * 2);
    return;
  }
  if (op.Needs(0)) op.Add(0, op.gradient() * op.input(1));
  if (op.Needs(1)) op.Add(1, op.gradient() * op.input(0));
}

void DivGradient(GradientContext& op) {
  const Term b = op.input(1);
  if (op.Needs(0)) op.Add(0, op.gradient() / b);
  if (!op.Needs(1)) return;
  op.Add(1, -SumToShape(op.gradient() * op.output(), b.shape()) / b);
}

void ModGradient(GradientContext& op) {
  op.Add(0, op.gradient());
  if (!op.Needs(1)) return;
  op.Add(1, -(op.gradient() * Apply("floor_div", op.input(0), op.input(1))));
}

// With a = 0, the plain formulas multiply zero by an infinity.
void PowGradient(GradientContext& op) {
  const Term a = op.input(0);
  const Term b = op.input(1);
  if (op.Needs(0)) {
    const Term lowered = SelectTerm(Apply("equal", b, 0), b, b - 1);
    op.Add(0, op.gradient() * (Apply("pow", a, lowered) * b));
  }
  if (!op.Needs(1)) return;
  const Term log = Apply("log", SelectTerm(Apply("equal", a, 0), 1, a));
  op.Add(1, op.gradient() * op.output() * log);
}

void Atan2Gradient(GradientContext& op) {
  const Term a = op.input(0);
  const Term b = op.input(1);
  const Term square = a * a;
  const Term scaled = op.gradient() / (square + b * b);
  op.Add(0, scaled * b);
  op.Add(1, -(scaled * a));
}

// Equal operands get half each.
template <bool kLarger>
void ExtremeGradient(GradientContext& op) {
  const Term g = op.gradient();
  for (const size_t index : {0, 1}) {
    if (!op.Needs(index)) continue;
    const Term own = op.input(index);
    const Term other = op.input(1 - index);
    const Term wins =
        kLarger ? Apply("less", other, own) : Apply("less", own, other);
    const Term ties = Apply("equal", own, other);
    op.Add(index, SelectTerm(wins, g, SelectTerm(ties, g * 0.5, 0)));
  }
}

void SelectGradient(GradientContext& op) {
  if (op.Needs(1)) op.Add(1, SelectTerm(op.input(0), op.gradient(), 0));
  if (op.Needs(2)) op.Add(2, SelectTerm(op.input(0), 0, op.gradient()));
}

constexpr Binary kOps[] = {
    {"add", "a + b", Monotonic(Regular(Elementwise(1, kFollows, kSmooth))),
     AddGradient, Accepts::kNumbers, Add, Add, Additive},
    {"sub", "a - b", Regular(Elementwise(1, kFollows, kSmooth)), SubGradient,
     Accepts::kNumbers, Subtract, Subtract, Additive},
    {"mul", "a * b", Regular(Elementwise(1, kFollows, kSmooth)), MulGradient,
     Accepts::kNumbers, Multiply, Multiply, Bilinear},
    {"div", "a / b; integers go towards zero",
     Division(Elementwise(6, kFollows, kSmooth)), DivGradient,
     Accepts::kNumbers, [](double a, double b) { return a / b; }, Divide,
     LinearInFloatDividend},
    {"floor_div", "a / b, rounded down",
     Division(Elementwise(6, kFloat32, kRounds, FusedTypes::kNotFloats)),
     [](GradientContext&) {}, Accepts::kNumbers, FloorDivide, FloorDivide},
    {"mod", "Remainder, with the sign of b",
     Division(Elementwise(6, kFloat32, kRounds)), ModGradient,
     Accepts::kNumbers, Modulo, Modulo},
    {"pow", "a to the power b",
     Elementwise(24, kFollows, kSmooth, FusedTypes::kFloats), PowGradient,
     Accepts::kNumbers, [](double a, double b) { return std::pow(a, b); },
     Power, nullptr, true},
    {"atan2", "The angle of the point (b, a)", Elementwise(24), Atan2Gradient,
     Accepts::kFloats, [](double a, double b) { return std::atan2(a, b); },
     nullptr},
    {"max", "The larger operand", Monotonic(Elementwise(1, kFollows)),
     ExtremeGradient<true>, Accepts::kComputable, Max<double>, Max<int64_t>,
     Idempotent<Reduction::kMax>},
    {"min", "The smaller operand", Monotonic(Elementwise(1, kFollows)),
     ExtremeGradient<false>, Accepts::kComputable, Min<double>, Min<int64_t>,
     Idempotent<Reduction::kMin>},
    {"and", "Logical or bitwise and", Regular(Elementwise(1)), nullptr,
     Accepts::kBits, nullptr, [](int64_t a, int64_t b) { return a & b; },
     IdempotentOnBools<Reduction::kMin>},
    {"or", "Logical or bitwise or", Regular(Elementwise(1)), nullptr,
     Accepts::kBits, nullptr, [](int64_t a, int64_t b) { return a | b; },
     IdempotentOnBools<Reduction::kMax>},
    {"xor", "Logical or bitwise exclusive or", Elementwise(1), nullptr,
     Accepts::kBits, nullptr, [](int64_t a, int64_t b) { return a ^ b; }},
    {"equal", "a == b", Regular(Elementwise(1, kFollows, kCompares)), nullptr,
     Accepts::kComputable, Equal<double>, Equal<int64_t>},
    {"less", "a < b", Regular(Elementwise(1, kFollows, kCompares)), nullptr,
     Accepts::kComputable, Less<double>, Less<int64_t>},
    {"less_equal", "a <= b", Regular(Elementwise(1, kFollows, kCompares)),
     nullptr, Accepts::kComputable, LessEqual<double>, LessEqual<int64_t>},
};

Inferred BroadcastResult(DataType dtype, Types inputs) {
  const std::vector<Shape> shapes = ShapesOf(inputs);
  std::optional<Shape> shape = BroadcastShapes(shapes);
  if (shape.has_value()) return OneResult(dtype, *std::move(shape));
  std::vector<std::string> texts;
  for (const Shape& operand : shapes) texts.push_back(ShapeToString(operand));
  return Refuse("shapes ", absl::StrJoin(texts, " and "), " do not broadcast");
}

template <typename Result, typename T>
void MapRow(const Binary& op, const Row& row) {
  for (int64_t i = 0; i < row.count; ++i) {
    const Wide<T> a = row.At<T>(1, i);
    const Wide<T> b = row.At<T>(2, i);
    if constexpr (std::is_floating_point_v<T>) {
      row.At<Result>(0, i) = static_cast<Result>(op.on_floats(a, b));
    } else {
      row.At<Result>(0, i) = static_cast<Result>(op.on_integers(a, b));
    }
  }
}

bool HasZero(const Tensor& tensor) {
  return VisitDataType(tensor.dtype(), [&]<typename T>(T zero) {
    const T* end = tensor.data<T>() + tensor.num_elements();
    return std::find(tensor.data<T>(), end, zero) != end;
  });
}

absl::Status Evaluate(const Binary& op, Inputs inputs, Tensor& result) {
  if (op.divides() && !IsFloat(result.dtype()) && result.num_elements() > 0 &&
      HasZero(inputs[1])) {
    return Refuse("integer division by zero");
  }
  const auto map_row = VisitDataType(inputs[0].dtype(), [&]<typename T>(T) {
    return op.compares() ? &MapRow<bool, T> : &MapRow<T, T>;
  });
  const size_t rank = result.rank();
  ForEachRow(result.shape(),
             {Broadcast(result, rank), Broadcast(inputs[0], rank),
              Broadcast(inputs[1], rank)},
             [&](const Row& row) { map_row(op, row); });
  return absl::OkStatus();
}

// Often `full`; or else it lacks leading dimensions, or has ones.
Shape OperandShape(ExampleSource& source, Shape full) {
  if (source.Bool()) return full;
  if (source.Bool()) {
    full.erase(full.begin(), full.begin() + source.Int(0, std::ssize(full)));
  }
  for (int64_t& size : full) {
    if (source.OneIn(3)) size = 1;
  }
  return full;
}

DataType ExampleType(ExampleSource& source, Accepts accepts) {
  switch (accepts) {
    case Accepts::kFloats:
      return source.FloatType();
    case Accepts::kNumbers:
      return source.NumberType();
    case Accepts::kBits:
      return source.Bool() ? DataType::kBool : source.IndexType();
    default:
      return source.AnyType();
  }
}

OpExample Example(const Binary& op, ExampleSource& source) {
  const DataType dtype = ExampleType(source, op.accepts);
  const Shape full = source.RandomShape(0, 4);
  const TensorType a{dtype, OperandShape(source, full)};
  const TensorType b{dtype, OperandShape(source, full)};
  if (op.needs_positive_base) {
    return {{source.Data(a, 0.5, 3), source.Data(b, -2, 3)}};
  }
  if (op.divides()) {
    const bool negative = dtype != DataType::kUInt8 && source.Bool();
    return {{source.Data(a, -9, 9),
             negative ? source.Data(b, -4, -0.5) : source.Data(b, 0.5, 4)}};
  }
  return {{source.Data(a), source.Data(b)}};
}

OpDef Define(const Binary& op) {
  OpDef def{.type = op.type,
            .summary = op.summary,
            .gradient = op.gradient,
            .properties = op.properties};
  def.infer = [op](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, op.accepts));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
    return BroadcastResult(op.compares() ? DataType::kBool : inputs[0].dtype,
                           inputs);
  };
  def.signature = [linear = op.linear](const OpView& view) {
    Signature signature =
        ElementwiseSignature(ShapesOf(view.inputs), view.outputs[0].shape);
    if (linear != nullptr) signature.linear = linear(view.inputs[0].dtype);
    return signature;
  };
  def.evaluate = [op](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    return Evaluate(op, inputs, outputs[0]);
  };
  def.example = [op](ExampleSource& source) { return Example(op, source); };
  return def;
}

template <typename T>
void SelectRow(const Row& row) {
  for (int64_t i = 0; i < row.count; ++i) {
    row.At<T>(0, i) = row.At<bool>(1, i) ? row.At<T>(2, i) : row.At<T>(3, i);
  }
}

OpDef SelectOp() {
  OpDef def{.type = "select",
            .summary = "a where a condition holds, or else b"};
  def.properties = Regular(Elementwise(1, kFollows, kSmooth));
  def.gradient = SelectGradient;
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 3));
    if (inputs[0].dtype != DataType::kBool) {
      return Refuse("the condition must be bool, not ", inputs[0].ToString());
    }
    REGATTA_RETURN_IF_ERROR(
        CheckOperands(inputs.subspan(1), 2, Accepts::kComputable));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {Optional("assigns")}));
    return BroadcastResult(inputs[1].dtype, inputs);
  };
  def.signature = [](const OpView& op) {
    Signature signature =
        ElementwiseSignature(ShapesOf(op.inputs), op.outputs[0].shape);
    signature.linear = MovementLinearity(op.outputs[0].dtype, {1, 2});
    return signature;
  };
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    const size_t rank = outputs[0].rank();
    ForEachRow(outputs[0].shape(),
               {Broadcast(outputs[0], rank), Broadcast(inputs[0], rank),
                Broadcast(inputs[1], rank), Broadcast(inputs[2], rank)},
               VisitDataType(outputs[0].dtype(),
                             []<typename T>(T) { return &SelectRow<T>; }));
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const DataType dtype = source.AnyType();
    const Shape full = source.RandomShape(0, 4);
    return OpExample{
        {source.Data({DataType::kBool, OperandShape(source, full)}),
         source.Data({dtype, OperandShape(source, full)}),
         source.Data({dtype, OperandShape(source, full)})}};
  };
  return def;
}

}  // namespace

// Operands have equal dtypes, and broadcast as in NumPy.
//
// add sub mul (a, b)            numbers
// div(a, b)                     numbers; integers go towards zero
// floor_div mod (a, b)          numbers; as in Python, mod has the sign of b.
//   For all three, an integer division by zero fails the run.
// pow(a, b)                     numbers; an integer to a negative power goes
//   towards zero
// atan2(a, b)                   floats
// max min (a, b)                bool and numbers; a NaN on either side is kept
// and or xor (a, b)             bool, or bitwise on integers
// equal less less_equal (a, b) -> bool       bool and numbers
// select(condition, a, b; [assigns])    a where the bool condition holds, or
//   else b. With `assigns`, a has no gradient at all if it holds nowhere.
std::vector<OpDef> BinaryOps() {
  std::vector<OpDef> defs = {SelectOp()};
  for (const Binary& op : kOps) defs.push_back(Define(op));
  return defs;
}

}  // namespace regatta::ops
