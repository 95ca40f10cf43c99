#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using ops::Signature;

absl::StatusOr<Signature> Broadcasting(const std::vector<Shape>& shapes) {
  const std::optional<Shape> result = ops::BroadcastShapes(shapes);
  if (result) return ops::ElementwiseSignature(shapes, *result);
  const auto append = [](std::string* text, const Shape& shape) {
    text->append(ShapeToString(shape));
  };
  return Refuse("the shapes ", absl::StrJoin(shapes, " and ", append),
                " do not broadcast");
}

// Older programs may align the operand of lower rank at `axis`.
absl::StatusOr<Signature> Aligned(const OpCall& call) {
  std::vector<Shape> shapes = call.PresentInputs();
  const int64_t axis = call.attrs.Int("axis");
  const int lower = shapes[1].size() <= shapes[0].size() ? 1 : 0;
  const int64_t rank = std::ssize(shapes[lower]);
  const int64_t room = std::ssize(shapes[1 - lower]) - rank;
  if (axis < -1 || axis > room) {
    return Refuse("'axis' ", axis, " is outside [-1, ", room, "]");
  }
  if (axis >= 0) shapes[lower].resize(rank + room - axis, 1);
  REGATTA_ASSIGN_OR_RETURN(Signature signature, Broadcasting(shapes));
  signature.operands[lower].resize(rank);
  return signature;
}

Signature Unary(const OpCall& call) {
  return ops::ElementwiseSignature({call.input(0)}, call.input(0));
}

Described Nonlinear(const OpCall& call) { return Unary(call); }
Described Assign(const OpCall& call) { return Moving(Unary(call)); }
Described Conj(const OpCall& call) { return Linear(Unary(call)); }

Described Scale(const OpCall& call) {
  return call.attrs.Float("bias") == 0 ? Linear(Unary(call)) : Unary(call);
}

// Without a prior, the op adds a constant that depends on how many classes it
// sees.
Described LabelSmooth(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"Bc", "B?c"}));
  if (!call.has_input(1) && !call.is_for_gradient) letters.SetWhole("c");
  return letters.WithResults({"Bc"});
}

Described Binary(const OpCall& call) { return Aligned(call); }

template <Reduction kReduction>
Described CommutingWith(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(Signature signature, Aligned(call));
  signature.linear = {{kReduction, {0, 1}}};
  return signature;
}

Described Multiply(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Signature signature, Aligned(call));
  return Bilinear(signature);
}

Described Divide(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Signature signature, Aligned(call));
  return Linear(signature);
}

Described AddN(const OpCall& call) {
  Letters letters(call);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    REGATTA_RETURN_IF_ERROR(letters.Match({"X"}));
  }
  const Signature signature = letters.WithResults({"X"});
  return Linear(signature, AllOperands(signature));
}

Described Where(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Signature signature,
                           Broadcasting(call.PresentInputs()));
  return Moving(signature, {1, 2});
}

// Without y, the two halves of x's last dimension are the gate and the value.
Described SwiGlu(const OpCall& call) {
  if (call.has_input(1)) return Broadcasting(call.PresentInputs());
  Letters letters(call);
  letters.Define('t', 2);
  REGATTA_RETURN_IF_ERROR(letters.Match({"B(th)"}));
  letters.SetWhole("t");
  return letters.WithResults({"Bh"});
}

// The second output is the generator's seed and offset.
Described FusedDropoutAdd(const OpCall& call) {
  Letters letters(call);
  letters.Define('r', 2);
  REGATTA_RETURN_IF_ERROR(letters.Match({"X", "X", "S"}));
  letters.SetWhole("rS");
  return letters.WithResults({"X", "r"});
}

}  // namespace

std::vector<RuleDef> ElementwiseRules() {
  const ir::Attrs aligned = {{"axis", -1}};
  return {
      {"elementwise_unary abs acos acosh asin asinh atan atanh cast ceil celu "
       "clip cos cosh digamma dropout elu erf erfinv exp expm1 fill floor gelu "
       "hardshrink hardsigmoid hardswish hardtanh leaky_relu lgamma log log10 "
       "log1p log2 logit logsigmoid mish poisson pow reciprocal relu relu6 "
       "round rsqrt selu sigmoid sign silu sin sinh softplus softshrink "
       "softsign sqrt square stanh swish tan tanh tanh_shrink "
       "thresholded_relu trunc",
       "x", Nonlinear},
      {"bernoulli bitwise_not full_like logical_not",
       "x",
       Nonlinear,
       {},
       "",
       Gradient::kNone},
      {"assign", "x", Assign},
      {"conj", "x", Conj},
      {"scale", "x", Scale, {{"bias", 0.0}}, "scale bias_after_scale"},
      {"label_smooth", "label #prior_dist?", LabelSmooth},
      {"elementwise_binary elementwise_pow fmax fmin heaviside remainder",
       "x y", Binary, aligned},
      {"bitwise_and bitwise_or bitwise_xor equal floor_divide greater_equal "
       "greater_than less_equal less_than logical_and logical_or logical_xor "
       "not_equal trunc_divide",
       "x y", Binary, aligned, "", Gradient::kNone},
      {"add elementwise_add subtract elementwise_sub", "x y",
       CommutingWith<Reduction::kSum>, aligned},
      {"maximum elementwise_max", "x y", CommutingWith<Reduction::kMax>,
       aligned},
      {"minimum elementwise_min", "x y", CommutingWith<Reduction::kMin>,
       aligned},
      {"multiply elementwise_mul", "x y", Multiply, aligned},
      {"divide elementwise_div", "x y", Divide, aligned},
      {"add_n", "inputs...", AddN},
      {"where", "#condition x y", Where},
      {"swiglu", "x y?", SwiGlu},
      {"fused_dropout_add", "x y #seed_tensor?", FusedDropoutAdd},
  };
}

}  // namespace regatta::spmd
