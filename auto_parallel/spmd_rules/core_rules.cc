#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/attention.h"
#include "ops/defs/example.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using Slots = std::vector<std::string_view>;

const RuleDef& RuleFor(const ops::OpDef& def);

// Its attribute "with" says which operands it has.
Slots SlotsOfAttention(const ir::Attrs& attrs) {
  using Operands = ops::AttentionOperands<std::string_view>;
  const Operands named = {.q = "q",
                          .k = "k",
                          .v = "v",
                          .bias = "bias",
                          .mask = "#condition",
                          .key_mask = "#condition"};
  const ops::AttentionOperandSet set = ops::ReadAttentionOperands(attrs);
  Slots slots;
  for (size_t i = 0; i < set.size(); ++i) {
    if (!set[i]) continue;
    slots.push_back((named.*Operands::Fields()[i]).value_or("#integers"));
  }
  return slots;
}

// One for each of `count` operands.
Slots SlotsOfCall(const ops::OpDef& def, size_t count, const ir::Attrs& attrs) {
  Slots slots = absl::StrSplit(RuleFor(def).inputs, ' ');
  if (def.type == ops::kAttentionOp) slots = SlotsOfAttention(attrs);
  const std::string_view last = slots.back();
  slots.resize(count, last);
  return slots;
}

Described CoreOp(const OpCall& call) {
  ir::Attrs attrs = call.attrs;
  if (!attrs.String("dtype").empty()) {
    REGATTA_ASSIGN_OR_RETURN(const DataType dtype,
                             ParseDataType(attrs.String("dtype")));
    attrs.Set("dtype", dtype);
  }
  REGATTA_ASSIGN_OR_RETURN(
      Description description,
      Described(CoreSignature(call.name, call.PresentInputs(), attrs)));
  description.slots =
      SlotsOfCall(*ops::FindOp(call.name), call.inputs.size(), attrs);
  return description;
}

// The op's inputs as RuleDef spells them. Its examples show which can be
// floats.
std::string SlotsOf(const ops::OpDef& def) {
  if (def.type == ops::kAttentionOp) return "q k v...";
  if (def.properties.picks != ops::Picks::kNothing) {
    return def.properties.kind == ops::OpKind::kGather ? "x #indices"
                                                       : "x #indices updates";
  }
  constexpr int kExamples = 32;
  std::vector<std::string_view> slots;
  size_t fewest = SIZE_MAX;
  ops::ExampleSource source(0);
  for (int draw = 0; def.example && draw < kExamples; ++draw) {
    const std::vector<Tensor> operands = def.example(source).inputs;
    fewest = std::min(fewest, operands.size());
    slots.resize(std::max(slots.size(), operands.size()), "#condition");
    for (size_t i = 0; i < operands.size(); ++i) {
      if (slots[i] == "x" || operands[i].dtype() == DataType::kBool) continue;
      slots[i] = IsFloat(operands[i].dtype()) ? "x" : "#integers";
    }
  }
  if (slots.empty()) return "x...";
  const auto ends_alike = [&] {
    return slots.size() > 1 && slots.back() == slots[slots.size() - 2];
  };
  if (fewest < slots.size() && !ends_alike()) {
    return absl::StrJoin(slots, " ") + "?";
  }
  // The last is a list, since the op's `infer` checks the count.
  while (ends_alike()) slots.pop_back();
  return absl::StrJoin(slots, " ") + "...";
}

const RuleDef& RuleFor(const ops::OpDef& def) {
  static std::mutex mutex;
  static absl::NoDestructor<
      std::map<std::string, std::pair<std::string, RuleDef>>>
      rules;
  const std::scoped_lock lock(mutex);
  auto& [slots, rule] = (*rules)[def.type];
  if (!slots.empty()) return rule;
  slots = SlotsOf(def);
  // A custom op, which has no examples, always has a rule for its gradient.
  const bool has_gradient = def.gradient || !def.example;
  return rule = {
             .inputs = slots,
             .describe = CoreOp,
             .ignored = RuleDef::kAsGiven,
             .gradient = has_gradient ? Gradient::kOfFirst : Gradient::kNone};
}

}  // namespace

const RuleDef* FindCoreRule(std::string_view type) {
  const ops::OpDef* def = ops::FindOp(type);
  if (def == nullptr || def->properties.kind == ops::OpKind::kConstant) {
    return nullptr;
  }
  // "softmax_grad" names the rule that follows from softmax's, with Paddle's
  // order of operands, although a core op has that name too.
  std::string_view forward = type;
  if (absl::ConsumeSuffix(&forward, "_grad") &&
      ops::FindOp(forward) != nullptr) {
    return nullptr;
  }
  return &RuleFor(*def);
}

absl::StatusOr<ops::Signature> CoreSignature(std::string_view type,
                                             absl::Span<const Shape> inputs,
                                             const ir::Attrs& attrs) {
  const ops::OpDef& def = *ops::FindOp(type);
  const Slots slots = SlotsOfCall(def, inputs.size(), attrs);
  std::vector<TensorType> operands;
  for (const Shape& shape : inputs) {
    operands.push_back({DtypeOfSlot(slots[operands.size()]), shape});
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
