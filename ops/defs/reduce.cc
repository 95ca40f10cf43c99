#include <algorithm>
#include <functional>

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

// A reduction is known by the kind of the factors that it reduces. That is
// kWhole for a product, which has no partial form.
template <FactorKind kKind, typename T>
T Identity() {
  if constexpr (kKind == FactorKind::kMax) return Lowest<T>();
  if constexpr (kKind == FactorKind::kMin) return Highest<T>();
  return kKind == FactorKind::kSum ? T{0} : T{1};
}

template <FactorKind kKind, typename W>
W Combine(W a, W b) {
  if constexpr (kKind == FactorKind::kMax) return Max(a, b);
  if constexpr (kKind == FactorKind::kMin) return Min(a, b);
  return kKind == FactorKind::kSum ? Add(a, b) : Multiply(a, b);
}

template <FactorKind kKind, typename T>
void ReduceRow(const Row& row) {
  if (row.step[0] == 0) {
    Wide<T> total = row.At<Wide<T>>(0, 0);
    for (int64_t i = 0; i < row.count; ++i) {
      total = Combine<kKind>(total, static_cast<Wide<T>>(row.At<T>(1, i)));
    }
    row.At<Wide<T>>(0, 0) = total;
    return;
  }
  for (int64_t i = 0; i < row.count; ++i) {
    auto& total = row.At<Wide<T>>(0, i);
    total = Combine<kKind>(total, static_cast<Wide<T>>(row.At<T>(1, i)));
  }
}

template <FactorKind kKind>
absl::Status Evaluate(const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  Tensor totals({IsFloat(x.dtype()) ? DataType::kFloat64 : DataType::kInt64,
                 ReducedShape(x.shape(), attrs.IntList("axes"), true)});
  const auto reduce_row = VisitDataType(x.dtype(), [&]<typename T>(T) {
    std::fill_n(totals.data<Wide<T>>(), totals.num_elements(),
                Identity<kKind, T>());
    return &ReduceRow<kKind, T>;
  });
  ForEachRow(x.shape(), {Broadcast(totals, x.rank()), Broadcast(x, x.rank())},
             reduce_row);
  ConvertAll(totals, outputs[0]);
  return absl::OkStatus();
}

Signature SignatureOf(FactorKind kind, const OpView& op) {
  Signature signature =
      ReduceSignature(op.inputs[0].shape, op.attrs.IntList("axes"),
                      op.attrs.Bool("keep_dims"), kind);
  if (kind == FactorKind::kSum) signature.linear = {{Reduction::kSum, {0}}};
  if (kind == FactorKind::kMax) signature.linear = {{Reduction::kMax, {0}}};
  if (kind == FactorKind::kMin) signature.linear = {{Reduction::kMin, {0}}};
  return signature;
}

OpExample Example(Accepts accepts, FactorKind kind, ExampleSource& source) {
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

template <FactorKind kKind>
OpDef Define(const char* type, const char* summary,
             void (*gradient)(GradientContext&)) {
  OpDef def{.type = type, .summary = summary};
  const bool chooses = kKind == FactorKind::kMax || kKind == FactorKind::kMin;
  const Accepts accepts = chooses ? Accepts::kComputable : Accepts::kNumbers;
  def.properties = {
      .kind = OpKind::kReduction,
      .precision = chooses ? Precision::kFollows : Precision::kFloat32,
      .operations = 2,
      .is_regular = kKind == FactorKind::kSum};
  def.gradient = gradient;
  def.infer = [=](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, accepts));
    REGATTA_RETURN_IF_ERROR(
        CheckAttrs(attrs, {List("axes"), Optional("keep_dims")}));
    const Ints& axes = attrs.IntList("axes");
    REGATTA_RETURN_IF_ERROR(CheckAxes(axes, inputs[0]));
    return OneResult(inputs[0].dtype, ReducedShape(inputs[0].shape, axes,
                                                   attrs.Bool("keep_dims")));
  };
  def.signature = std::bind_front(SignatureOf, kKind);
  def.evaluate = Evaluate<kKind>;
  def.example = std::bind_front(Example, accepts, kKind);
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
      Define<FactorKind::kSum>("reduce_sum", "Sum along axes",
                               ReduceSumGradient),
      Define<FactorKind::kWhole>("reduce_prod", "Product along axes",
                                 ReduceProdGradient),
      Define<FactorKind::kMax>("reduce_max", "Maximum along axes",
                               ReduceExtremeGradient),
      Define<FactorKind::kMin>("reduce_min", "Minimum along axes",
                               ReduceExtremeGradient),
  };
}

}  // namespace regatta::ops
