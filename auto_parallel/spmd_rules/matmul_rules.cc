#include <algorithm>
#include <utility>
#include <vector>

#include "auto_parallel/spmd_rules/einsum.h"
#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using ops::FactorKind;
using ops::Signature;

absl::StatusOr<Signature> Product(const OpCall& call, bool transpose_x,
                                  bool transpose_y) {
  const Shape& x = call.input(0);
  const Shape& y = call.input(1);
  const auto summed = [](const Shape& shape, bool is_last) {
    return *(shape.end() - (is_last || shape.size() == 1 ? 1 : 2));
  };
  const auto batch = [](const Shape& shape) {
    return Shape(shape.begin(),
                 shape.end() - std::min<size_t>(shape.size(), 2));
  };
  if (x.empty() || y.empty() ||
      summed(x, !transpose_x) != summed(y, transpose_y) ||
      !ops::BroadcastShapes({batch(x), batch(y)})) {
    return Refuse("cannot multiply ", ShapeToString(x),
                  transpose_x ? " transposed" : "", " by ", ShapeToString(y),
                  transpose_y ? " transposed" : "");
  }
  return Bilinear(ops::MatmulSignature(x, y, transpose_x, transpose_y));
}

Described Matmul(const OpCall& call) {
  return Product(call, call.attrs.Bool("transpose_x"),
                 call.attrs.Bool("transpose_y"));
}

Described Bmm(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"bik", "bkj"}));
  letters.SetKind("k", FactorKind::kSum);
  return Bilinear(letters.WithResults({"bij"}));
}

Described WithBias(const OpCall& call, Signature product) {
  REGATTA_ASSIGN_OR_RETURN(const Shape result,
                           ShapeOf(product, product.results[0]));
  if (ops::BroadcastShapes({call.input(2), result}) != result) {
    return Refuse("the bias is ", ShapeToString(call.input(2)),
                  ", which does not fit ", ShapeToString(result));
  }
  product.operands.push_back(
      ops::BroadcastFactors(call.input(2), result, product.results[0]));
  return Description(std::move(product), {{.operand = 2}});
}

Described LinearV2(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(
      const Signature product,
      Product(call, false, call.attrs.Bool("transpose_weight")));
  return WithBias(call, product);
}

// An activation needs the whole sum.
Described GemmEpilogue(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(Description product, Matmul(call));
  if (call.attrs.String("activation") != "none") {
    product.signature.linear.clear();
    for (ops::Factor& factor : product.signature.factors) {
      if (factor.kind == FactorKind::kSum) factor.kind = FactorKind::kWhole;
    }
  }
  return WithBias(call, product.signature);
}

// Adds a linear layer's weight and bias gradients to those gathered so far.
Described LinearParamGradAdd(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"Bi", "Bj", "ij", "j"}));
  letters.SetKind("B", FactorKind::kSum);
  Description description(Linear(letters.WithResults({"ij", "j"}), {1}));
  if (call.has_input(2)) description.addends.push_back({2, 0});
  if (!call.attrs.Bool("has_bias")) {
    description.signature.results.pop_back();
  } else if (call.has_input(3)) {
    description.addends.push_back({3, 1});
  }
  return description;
}

Described Einsum(const OpCall& call) {
  return EinsumSignature(call.attrs.String("equation"), call.PresentInputs());
}

}  // namespace

std::vector<RuleDef> MatmulRules() {
  return {
      {"matmul matmul_v2",
       "x y",
       Matmul,
       {{"transpose_x", false}, {"transpose_y", false}}},
      {"bmm", "x y", Bmm},
      {"linear_v2", "x weight bias", LinearV2, {{"transpose_weight", false}}},
      {"fused_gemm_epilogue",
       "x y bias",
       GemmEpilogue,
       {{"transpose_x", false},
        {"transpose_y", false},
        {"activation", "none"}}},
      {"fused_linear_param_grad_add",
       "x dout dweight? dbias?",
       LinearParamGradAdd,
       {{"has_bias", true}},
       "multi_precision",
       Gradient::kNone},
      {"einsum", "operands...", Einsum, {{"equation", ""}}},
  };
}

}  // namespace regatta::spmd
