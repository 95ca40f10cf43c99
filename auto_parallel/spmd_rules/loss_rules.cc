#include <vector>

#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

// The classes may stay split. The op then reduces each row's maximum and sums
// itself, a few numbers a row, so its loss is not partial.

// The outputs are the softmax and the loss.
Described CrossEntropy(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  const Shape& logits = call.input(0);
  ops::Signature signature =
      ops::ReduceSignature(logits, {axis}, true, ops::FactorKind::kParallel);
  signature.factors[axis].contiguous = true;
  const ops::TensorFactors loss = signature.results[0];
  signature.results = {signature.operands[0], loss};

  ops::TensorFactors label =
      call.attrs.Bool("soft_label") ? signature.operands[0] : loss;
  if (label[axis].empty() && call.input(1).size() < logits.size()) {
    label.erase(label.begin() + axis);
  }
  REGATTA_ASSIGN_OR_RETURN(const Shape wanted, ShapeOf(signature, label));
  if (call.input(1) != wanted) {
    return Refuse("the labels are ", ShapeToString(call.input(1)),
                  ", but must be ", ShapeToString(wanted));
  }
  signature.operands.push_back(label);
  return signature;
}

// Each row has c labels, with a weight for each.
Described MultiLabelCrossEntropy(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"Bv", "Bc", "Bc"}));
  const bool is_summed = call.attrs.Bool("sum_multi_label_loss");
  if (is_summed) letters.SetWhole("c");
  letters.SetContiguous("v");
  return letters.WithResults({"Bv", is_summed ? "B1" : "Bc"});
}

}  // namespace

std::vector<RuleDef> LossRules() {
  return {
      {"cross_entropy_with_softmax softmax_with_cross_entropy "
       "c_softmax_with_cross_entropy",
       "logits #label",
       CrossEntropy,
       {{"axis", -1}, {"soft_label", false}},
       "use_softmax numeric_stable_mode ignore_index ring_id rank nranks",
       Gradient::kOfSecond},
      {"c_softmax_with_multi_label_cross_entropy",
       "logits #label #smooth_weight",
       MultiLabelCrossEntropy,
       {{"sum_multi_label_loss", true}},
       "ignore_index ring_id rank nranks",
       Gradient::kOfSecond},
  };
}

}  // namespace regatta::spmd
