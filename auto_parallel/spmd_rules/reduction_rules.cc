#include <algorithm>
#include <cmath>
#include <vector>

#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using ops::FactorKind;
using ops::Signature;

// No axes means all of them. A scalar has nothing to reduce.
absl::StatusOr<Signature> Reduce(const OpCall& call, FactorKind kind,
                                 bool all) {
  REGATTA_ASSIGN_OR_RETURN(Ints axes,
                           call.DistinctAxes("axis", std::max(call.rank(), 1)));
  if (all || axes.empty()) axes = AllAxes(call.rank());
  return ops::ReduceSignature(call.input(0), axes, call.attrs.Bool("keepdim"),
                              kind);
}

// The op applies a function to each element or to the total, so that partial
// inputs do not pass.
template <FactorKind kKind>
Described Nonlinear(const OpCall& call) {
  return Reduce(call, kKind, call.attrs.Bool("reduce_all"));
}

template <FactorKind kKind, Reduction kReduction>
Described Plain(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(Description description, Nonlinear<kKind>(call));
  description.signature.linear = {{kReduction, {0}}};
  return description;
}

// A mean is a sum, if each device divides by the whole count.
constexpr auto kSum = Plain<FactorKind::kSum, Reduction::kSum>;
constexpr auto kMax = Plain<FactorKind::kMax, Reduction::kMax>;
constexpr auto kMin = Plain<FactorKind::kMin, Reduction::kMin>;
constexpr auto kAny = Nonlinear<FactorKind::kMax>;
constexpr auto kAll = Nonlinear<FactorKind::kMin>;
constexpr auto kWhole = Nonlinear<FactorKind::kWhole>;

Described ReduceBase(const OpCall& call) {
  // In the order of Paddle's ReduceType: sum, max, min, prod, avg, any, all.
  constexpr decltype(kSum) kRules[] = {kSum, kMax, kMin, kWhole,
                                       kSum, kAny, kAll};
  const int64_t type = call.attrs.Int("reduce_type");
  if (type < 0 || type >= std::ssize(kRules)) {
    return Refuse("'reduce_type' ", type, " is outside [0, 6]");
  }
  return kRules[type](call);
}

// Other orders take a root of the total.
Described PNorm(const OpCall& call) {
  const double order = call.attrs.Float("porder");
  FactorKind kind = FactorKind::kWhole;
  if (order == 0 || order == 1) kind = FactorKind::kSum;
  if (std::isinf(order)) kind = order > 0 ? FactorKind::kMax : FactorKind::kMin;
  return Reduce(call, kind, call.attrs.Bool("asvector"));
}

Described ArgExtreme(const OpCall& call) {
  return Reduce(call, FactorKind::kWhole, call.attrs.Bool("flatten"));
}

template <int kOutputs>
Described AlongAxis(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  const std::vector<Shape> outputs(kOutputs, call.input(0));
  return ops::WholeAlongSignature({call.input(0)}, outputs, {axis});
}

Described Cumsum(const OpCall& call) {
  if (call.attrs.Bool("flatten")) {
    const Shape flat = {NumElements(call.input(0))};
    return Linear(ops::WholeSignature({call.input(0)}, {flat}));
  }
  REGATTA_ASSIGN_OR_RETURN(const Description along, AlongAxis<1>(call));
  return Linear(along.signature);
}

Described TopK(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  Shape top = call.input(0);
  const int64_t k = call.attrs.Int("k");
  if (k < 0 || k > top[axis]) {
    return Refuse("'k' ", k, " is outside [0, ", top[axis], "]");
  }
  top[axis] = k;
  return ops::WholeAlongSignature({call.input(0)}, {top, top}, {axis});
}

}  // namespace

std::vector<RuleDef> ReductionRules() {
  const ir::Attrs axes = {
      {"axis", Ints{}}, {"keepdim", false}, {"reduce_all", false}};
  ir::Attrs typed = axes;
  typed.Set("reduce_type", 0);
  const ir::Attrs last = {{"axis", -1}};
  constexpr std::string_view kTypes = "dtype in_dtype out_dtype";
  return {
      {"sum reduce_sum mean reduce_mean mean_all", "x", kSum, axes, kTypes},
      {"max amax reduce_max", "x", kMax, axes, kTypes},
      {"min amin reduce_min", "x", kMin, axes, kTypes},
      {"any", "x", kAny, axes, kTypes, Gradient::kNone},
      {"all", "x", kAll, axes, kTypes, Gradient::kNone},
      {"squared_l2_norm", "x", Nonlinear<FactorKind::kSum>, axes},
      {"prod frobenius_norm logsumexp", "x", kWhole, axes, kTypes},
      {"reduce_base", "x", ReduceBase, typed},
      {"p_norm",
       "x",
       PNorm,
       {{"porder", 2.0},
        {"axis", Ints{-1}},
        {"keepdim", false},
        {"asvector", false}},
       "epsilon"},
      {"argmax argmin",
       "x",
       ArgExtreme,
       {{"axis", Ints{-1}}, {"keepdim", false}, {"flatten", false}},
       "dtype",
       Gradient::kNone},
      {"softmax log_softmax", "x", AlongAxis<1>, last},
      {"argsort", "x", AlongAxis<2>, last, "descending stable"},
      {"cummax cummin", "x", AlongAxis<2>, last, "dtype"},
      {"cumsum",
       "x",
       Cumsum,
       {{"axis", -1}, {"flatten", false}},
       "exclusive reverse"},
      {"topk top_k_v2", "x", TopK, {{"axis", -1}, {"k", 1}}, "largest sorted"},
  };
}

}  // namespace regatta::spmd
