#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// Reads the axes to reduce. An empty list means all of them.
Ints ReadAxes(PaddleOp& op, Value x) {
  op.Ignore({"axis", "in_dtype"});
  if (op.Bool("reduce_all") || x.rank() == 0) return AxisRange(0, x.rank());
  Ints axes = op.Axes("axis", x.rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes.empty() ? AxisRange(0, x.rank()) : axes;
}

// Each formula reduces with this, so the op needs no reshape afterwards.
class Reducer {
 public:
  Reducer(Ints axes, bool keep_dims)
      : axes_(std::move(axes)), keep_dims_(keep_dims) {}

  Value operator()(std::string_view type, Value x) const {
    if (axes_.empty()) return x;
    return Emit(type, {x}, {{"axes", axes_}, {"keep_dims", keep_dims_}});
  }

  double Count(Value x) const {
    double count = 1;
    for (const int64_t axis : axes_) count *= static_cast<double>(x.dim(axis));
    return count;
  }

  const Ints& axes() const { return axes_; }

 private:
  Ints axes_;
  bool keep_dims_;
};

template <Value (*Formula)(Value, const Reducer&, PaddleOp&)>
void LowerFormula(PaddleOp& op) {
  Value x = op.Input("x");
  x = Cast(x, op.Type("dtype", x.dtype()));
  op.Set(Formula(x, Reducer(ReadAxes(op, x), op.Bool("keepdim")), op));
}

// Whether bools and integers are summed as int64 depends on Paddle's version.
Value SumOf(Value x, const Reducer& reduce, PaddleOp& op) {
  if (!IsFloat(x.dtype())) {
    const DataType declared = op.DeclaredType(DataType::kInt64);
    x = Cast(x, IsInteger(declared) ? declared : DataType::kInt64);
  }
  const Value sum = reduce("reduce_sum", x);
  return Cast(sum, op.Type("dtype", sum.dtype()));
}

Value NanSum(Value x, const Reducer& reduce, PaddleOp& op) {
  return SumOf(IsFloat(x.dtype()) ? Where(IsNan(x), 0, x) : x, reduce, op);
}

Value MeanOf(Value x, const Reducer& reduce, PaddleOp& op) {
  if (IsFloat(x.dtype())) {
    return PerElement(reduce("reduce_sum", x), x, reduce.axes());
  }
  // As a bool, any mean above 0 is true.
  if (x.dtype() == DataType::kBool) return reduce("reduce_max", x);
  op.Require(!IsSelection(x), "the mean of a masked selection must be a float");
  return Cast(reduce("reduce_sum", Cast(x, DataType::kInt64)) / reduce.Count(x),
              x.dtype());
}

Value Product(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  return reduce("reduce_prod", x);
}

Value Largest(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  return reduce("reduce_max", x);
}

Value Smallest(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  return reduce("reduce_min", x);
}

Value Any(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  return reduce("reduce_max", Cast(x, DataType::kBool));
}

Value All(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  return reduce("reduce_min", Cast(x, DataType::kBool));
}

Value LogSumExp(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  const Value top = StopGradient(Reduce("reduce_max", x, reduce.axes()));
  const Value shift =
      Where(Less(Abs(top), std::numeric_limits<double>::infinity()), top, 0);
  const Value sum = reduce("reduce_sum", Exp(x - shift));
  return Log(sum) + Reshape(shift, sum.shape());
}

Value Variance(Value x, const Reducer& reduce, PaddleOp& op) {
  op.Ignore({"unbiased"});  // Paddle turns it into the correction.
  const double count = std::max(reduce.Count(x) - op.Float("correction"), 0.0);
  const Value centred = x - Mean(x, reduce.axes());
  return reduce("reduce_sum", centred * centred) / count;
}

Value Deviation(Value x, const Reducer& reduce, PaddleOp& op) {
  return Sqrt(Variance(x, reduce, op));
}

Value NormOfOrder(Value x, const Reducer& reduce, double order) {
  if (std::isinf(order)) {
    return reduce(order > 0 ? "reduce_max" : "reduce_min", Abs(x));
  }
  if (order == 0)
    return reduce("reduce_sum", Cast(Not(Equal(x, 0)), x.dtype()));
  if (order == 1) return reduce("reduce_sum", Abs(x));
  const Value total =
      reduce("reduce_sum", order == 2 ? x * x : Pow(Abs(x), order));
  // As in Paddle, a norm of zero has a gradient of zero.
  const Value base =
      x.builder().is_training() ? Where(Equal(total, 0), 0, total) : total;
  return order == 2 ? Sqrt(base) : Pow(base, 1 / order);
}

Value PNorm(Value x, const Reducer& reduce, PaddleOp& op) {
  op.Ignore({"epsilon"});  // Only its gradient uses it.
  return NormOfOrder(x, reduce, op.Float("porder", 2));
}

Value L1Norm(Value x, const Reducer& reduce, PaddleOp& /*op*/) {
  return NormOfOrder(x, reduce, 1);
}

Value Distance(Value x, const Reducer& /*reduce*/, PaddleOp& op) {
  const Value difference = x - op.Input("y");
  return NormOfOrder(difference,
                     Reducer(AxisRange(0, difference.rank()), false),
                     op.Float("p", 2));
}

// Sums over the axes along which the target would broadcast to x.
void LowerReduceAs(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value target = op.Input("target");
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t back = x.rank() - axis;
    if (back > target.rank() || target.dim(-back) == 1) axes.push_back(axis);
  }
  op.Set(Reshape(SumOf(x, Reducer(axes, false), op), target.shape()));
}

void LowerSquaredL2Norm(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(AtLeastVector(SumAll(x * x)));
}

}  // namespace

std::vector<Lowering> ReduceLowerings() {
  return {
      {"sum(x axis)", "reduce_sum(axis=axis|dim dtype=out_dtype)",
       LowerFormula<SumOf>},
      {"nansum(x)", "nansum", LowerFormula<NanSum>},
      {"mean(x axis)", "reduce_mean(axis=axis|dim dtype=out_dtype)",
       LowerFormula<MeanOf>},
      {"mean_all(x)", "mean", LowerFormula<MeanOf>},
      {"prod(x axis axis=axis|dims)",
       "reduce_prod(axis=axis|dim dtype=out_dtype)", LowerFormula<Product>},
      {"max,amax(x axis)",
       "reduce_max,reduce_amax(axis=axis|dim dtype=out_dtype)",
       LowerFormula<Largest>},
      {"min,amin(x axis)",
       "reduce_min,reduce_amin(axis=axis|dim dtype=out_dtype)",
       LowerFormula<Smallest>},
      {"any(x)", "reduce_any(axis=axis|dim dtype=out_dtype)",
       LowerFormula<Any>},
      {"all(x)", "reduce_all(axis=axis|dim dtype=out_dtype)",
       LowerFormula<All>},
      {"logsumexp(x)", "logsumexp", LowerFormula<LogSumExp>},
      {"var,variance(x)", "var,variance", LowerFormula<Variance>},
      {"std(x)", "std", LowerFormula<Deviation>},
      {"p_norm(x reduce_all=asvector)", "p_norm(reduce_all=asvector)",
       LowerFormula<PNorm>},
      {"frobenius_norm(x axis)", "frobenius_norm(axis=dim dtype=out_dtype)",
       LowerFormula<PNorm>},
      {"l1_norm(x)", "l1_norm", LowerFormula<L1Norm>},
      {"reduce_as(x target)", "reduce_as", LowerReduceAs},
      {"dist(x y)", "dist", LowerFormula<Distance>},
      {"squared_l2_norm(x)", "squared_l2_norm", LowerSquaredL2Norm},
  };
}

}  // namespace regatta::ops::lowering
