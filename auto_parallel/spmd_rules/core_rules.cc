#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/base/no_destructor.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

Described CoreOp(const OpCall& call) {
  ir::Attrs attrs = call.attrs;
  if (!attrs.String("dtype").empty()) {
    REGATTA_ASSIGN_OR_RETURN(const DataType dtype,
                             ParseDataType(attrs.String("dtype")));
    attrs.Set("dtype", dtype);
  }
  return CoreSignature(call.name, call.PresentInputs(), attrs);
}

// The last entry is for all other ops.
const RuleDef& RuleFor(std::string_view type) {
  constexpr std::string_view kAsGiven = RuleDef::kAsGiven;
  static const absl::NoDestructor<std::vector<RuleDef>> rules({
      {"gather gather_elements", "x #indices", CoreOp, {}, kAsGiven},
      {"scatter scatter_elements", "x #indices updates", CoreOp, {}, kAsGiven},
      {"select", "#condition a b", CoreOp, {}, kAsGiven},
      {"and or xor not random_uniform",
       "#x...",
       CoreOp,
       {},
       kAsGiven,
       Gradient::kNone},
      {"equal less less_equal is_nan arg_max arg_min floor_div sort_rows nms "
       "multiclass_nms matrix_nms",
       "x...",
       CoreOp,
       {},
       kAsGiven,
       Gradient::kNone},
      {"true_indices", "#condition", CoreOp, {}, kAsGiven, Gradient::kNone},
      {"viterbi",
       "potentials transitions #lengths",
       CoreOp,
       {},
       kAsGiven,
       Gradient::kNone},
      {"", "x...", CoreOp, {}, kAsGiven},
  });
  for (const RuleDef& rule : *rules) {
    const std::vector<std::string_view> names = absl::StrSplit(rule.names, ' ');
    if (absl::c_linear_search(names, type)) return rule;
  }
  return rules->back();
}

DataType OperandType(std::string_view type, size_t index) {
  const std::vector<std::string_view> slots =
      absl::StrSplit(RuleFor(type).inputs, ' ');
  return DtypeOfSlot(slots[std::min(index, slots.size() - 1)]);
}

}  // namespace

const RuleDef* FindCoreRule(std::string_view type) {
  if (type == "constant" || ops::FindOp(type) == nullptr) return nullptr;
  // "softmax_grad" names the rule that follows from softmax's, with Paddle's
  // order of operands, although a core op has that name too.
  std::string_view forward = type;
  if (absl::ConsumeSuffix(&forward, "_grad") &&
      ops::FindOp(forward) != nullptr) {
    return nullptr;
  }
  return &RuleFor(type);
}

absl::StatusOr<ops::Signature> CoreSignature(std::string_view type,
                                             absl::Span<const Shape> inputs,
                                             const ir::Attrs& attrs) {
  const ops::OpDef& def = *ops::FindOp(type);
  std::vector<TensorType> operands;
  for (const Shape& shape : inputs) {
    operands.push_back({OperandType(type, operands.size()), shape});
  }
  REGATTA_ASSIGN_OR_RETURN(const std::vector<TensorType> results,
                           def.infer(operands, attrs));
  if (def.signature) return def.signature({operands, results, attrs});
  std::vector<Shape> outputs;
  outputs.reserve(results.size());
  for (const TensorType& result : results) outputs.push_back(result.shape);
  return ops::WholeSignature(inputs, outputs);
}

}  // namespace regatta::spmd
