#include <algorithm>
#include <type_traits>

#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/other_factors.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

// Each of these has the `Identity` and the `Combine` of one reduction.
struct Sum {
  template <typename T>
  static T Identity() {
    return T{0};
  }
  static auto Combine(auto a, auto b) { return Add(a, b); }
};

struct Product {
  template <typename T>
  static T Identity() {
    return T{1};
  }
  static auto Combine(auto a, auto b) { return Multiply(a, b); }
};

struct Maximum {
  template <typename T>
  static T Identity() {
    return Lowest<T>();
  }
  static auto Combine(auto a, auto b) { return Max(a, b); }
};

struct Minimum {
  template <typename T>
  static T Identity() {
    return Highest<T>();
  }
  static auto Combine(auto a, auto b) { return Min(a, b); }
};

template <typename Reducer, typename T>
void ReduceRow(const Row& row) {
  if (row.step[0] == 0) {
    Wide<T> total = row.At<Wide<T>>(0, 0);
    for (int64_t i = 0; i < row.count; ++i) {
      total = Reducer::Combine(total, static_cast<Wide<T>>(row.At<T>(1, i)));
    }
    row.At<Wide<T>>(0, 0) = total;
    return;
  }
  for (int64_t i = 0; i < row.count; ++i) {
    auto& total = row.At<Wide<T>>(0, i);
    total = Reducer::Combine(total, static_cast<Wide<T>>(row.At<T>(1, i)));
  }
}

template <typename Reducer>
absl::Status Evaluate(const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  Tensor totals({IsFloat(x.dtype()) ? DataType::kFloat64 : DataType::kInt64,
                 ReducedShape(x.shape(), attrs.IntList("axes"), true)});
  const auto reduce_row = VisitDataType(x.dtype(), [&]<typename T>(T) {
    std::fill_n(totals.data<Wide<T>>(), totals.num_elements(),
                Reducer::template Identity<T>());
    return &ReduceRow<Reducer, T>;
  });
  ForEachRow(x.shape(), {Broadcast(totals, x.rank()), Broadcast(x, x.rank())},
             reduce_row);
  ConvertAll(totals, outputs[0]);
  return absl::OkStatus();
}

// `kind` is kWhole for a product, which has no partial form.
Signature SignatureOf(const OpView& op, FactorKind kind) {
  Signature signature =
      ReduceSignature(op.inputs[0].shape, op.attrs.IntList("axes"),
                      op.attrs.Bool("keep_dims"), kind);
  if (kind == FactorKind::kSum) signature.linear = {{Reduction::kSum, {0}}};
  if (kind == FactorKind::kMax) signature.linear = {{Reduction::kMax, {0}}};
  if (kind == FactorKind::kMin) signature.linear = {{Reduction::kMin, {0}}};
  return signature;
}

OpExample Example(ExampleSource& source, Accepts accepts, FactorKind kind) {
  const TensorType type{
      accepts == Accepts::kNumbers ? source.NumberType() : source.AnyType(),
      source.RandomShape(0, 4)};
  Ints axes = source.Permutation(type.rank());
  if (!axes.empty()) axes.resize(source.Int(!source.OneIn(10), type.rank()));
  const bool keeps_product_finite =
      kind == FactorKind::kWhole && IsFloat(type.dtype);
  return {{keeps_product_finite ? source.Data(type, 0.75, 1.25)
                                : source.Data(type)},
          {{"axes", axes}, {"keep_dims", source.Bool()}}};
}

// A reduction's result, or its gradient, with the reduced axes back.
Term WithAxes(GradientContext& op, Term reduced) {
  return ReshapeTerm(reduced, ReducedShape(op.input(0).shape(),
                                           op.attrs().IntList("axes"), true));
}

Term ReduceAlike(GradientContext& op, std::string_view type, Term x) {
  return ReduceTerm(type, x, op.attrs().IntList("axes"), true);
}

void ReduceSumGradient(GradientContext& op) {
  op.Add(0, WithAxes(op, op.gradient()));
}

void ReduceProdGradient(GradientContext& op) {
  const Term x = op.input(0);
  const Term product = ReduceAlike(op, "reduce_prod", WithoutZero(x));
  const Term zeros = ReduceAlike(op, "reduce_sum", CountZero(x));
  const Term others = OtherFactors(x, product, zeros);
  op.Add(0, WithAxes(op, op.gradient()) * others);
}

// Equal extremes share the gradient.
void ReduceExtremeGradient(GradientContext& op) {
  const Term wins = Apply("equal", op.input(0), WithAxes(op, op.output()));
  const Term g = Widened(WithAxes(op, op.gradient()));
  const Term count = ReduceAlike(op, "reduce_sum", CastTerm(wins, g.dtype()));
  op.Add(0, SelectTerm(wins, g / count, 0));
}

OpDef Define(const char* type, const char* summary, Accepts accepts,
             FactorKind kind,
             absl::Status (*evaluate)(const ir::Attrs&, Inputs, Outputs),
             void (*gradient)(GradientContext&)) {
  OpDef def{.type = type, .summary = summary};
  const bool chooses = kind == FactorKind::kMax || kind == FactorKind::kMin;
  def.properties = {
      .kind = OpKind::kReduction,
      .precision = chooses ? Precision::kFollows : Precision::kFloat32,
      .operations = 2,
      .is_regular = kind == FactorKind::kSum};
  def.gradient = gradient;
  def.infer = [accepts](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, accepts));
    REGATTA_RETURN_IF_ERROR(
        CheckAttrs(attrs, {List("axes"), Optional("keep_dims")}));
    const Ints& axes = attrs.IntList("axes");
    REGATTA_RETURN_IF_ERROR(CheckAxes(axes, inputs[0]));
    return OneResult(inputs[0].dtype, ReducedShape(inputs[0].shape, axes,
                                                   attrs.Bool("keep_dims")));
  };
  def.signature = [kind](const OpView& op) { return SignatureOf(op, kind); };
  def.evaluate = evaluate;
  def.example = [accepts, kind](ExampleSource& source) {
    return Example(source, accepts, kind);
  };
  return def;
}

}  // namespace

// `axes` lists distinct dimensions in any order; if it is empty, nothing is
// reduced. With `keep_dims` they stay, with size 1.
//
// reduce_sum reduce_prod (x; axes, [keep_dims])    numbers; 0 or 1 if empty
// reduce_max reduce_min (x; axes, [keep_dims])     bool and numbers. A NaN is
//   kept. Over no elements they give an infinity, or the dtype's last value.
std::vector<OpDef> ReduceOps() {
  return {
      Define("reduce_sum", "Sum along axes", Accepts::kNumbers,
             FactorKind::kSum, Evaluate<Sum>, ReduceSumGradient),
      Define("reduce_prod", "Product along axes", Accepts::kNumbers,
             FactorKind::kWhole, Evaluate<Product>, ReduceProdGradient),
      Define("reduce_max", "Maximum along axes", Accepts::kComputable,
             FactorKind::kMax, Evaluate<Maximum>, ReduceExtremeGradient),
      Define("reduce_min", "Minimum along axes", Accepts::kComputable,
             FactorKind::kMin, Evaluate<Minimum>, ReduceExtremeGradient),
  };
}

}  // namespace regatta::ops
