#include "auto_parallel/spmd_rules/as_planned.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "auto_parallel/propagate/propagate.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "framework/pir_names.h"
#include "ir/core/to_attribute.h"
#include "ops/import/import.h"
#include "ops/import/lowering.h"
#include "ops/passes/builder.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

using ops::lowering::Form;

constexpr char kOutput[] = "out";

absl::StatusOr<ir::Function> CoreOp(std::string_view type, const SpmdInfo& info,
                                    absl::Span<const DistMetaTensor> inputs,
                                    const ir::Attrs& attrs) {
  ir::Function function;
  ir::ValueIds operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.push_back(
        function.AddValue({info.input_slots[i].dtype, inputs[i].shape()}));
    function.inputs.push_back({absl::StrCat(i), operands.back()});
  }
  ops::Builder builder(function);
  function.outputs.push_back({kOutput, builder.Emit(type, operands, attrs)});
  REGATTA_RETURN_IF_ERROR(builder.status());
  return function;
}

// Gives `op` the vars of one input, which are several for a list.
void AddInput(const Form& form, const std::string& slot,
              const std::vector<std::string>& vars, BlockDesc& block,
              OpDesc& op) {
  if (!form.is_pir) {
    const auto alias =
        std::ranges::find(form.aliases, slot, &Form::Alias::name);
    op.SetInput(
        alias == form.aliases.end() ? slot : std::string(alias->spellings[0]),
        vars);
    return;
  }
  std::vector<std::string> operands = op.Input(kPirOperands);
  operands.push_back(vars.size() == 1 ? vars[0] : slot);
  op.SetInput(kPirOperands, operands);
  if (vars.size() == 1) return;
  OpDesc& list = *block.AppendOp(OpDesc("builtin.combine"));
  list.SetInput(kPirOperands, vars);
  list.SetOutput(kPirResults, {slot});
}

absl::StatusOr<ir::Function> PaddleOp(std::string_view name,
                                      const SpmdInfo& info,
                                      absl::Span<const DistMetaTensor> inputs,
                                      const ir::Attrs& attrs) {
  std::string type = absl::StrCat("pd_op.", name);
  if (ops::lowering::FindForm(type) == nullptr) type = name;
  const Form* form = ops::lowering::FindForm(type);
  if (form == nullptr) return absl::UnimplementedError(type);

  Model model;
  BlockDesc& block = *model.program.mutable_block(0);
  OpDesc op(type);
  std::vector<std::string> vars;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const SpmdInfo::Slot& slot = info.input_slots[i];
    const std::string& var = vars.emplace_back(
        inputs[i].initialized() ? absl::StrCat(i) : kEmptyVarName);
    if (inputs[i].initialized()) {
      model.inputs.push_back({var, var, {slot.dtype, inputs[i].shape()}});
    }
    if (i + 1 == inputs.size() || info.input_slots[i + 1].name != slot.name) {
      AddInput(*form, slot.name, std::exchange(vars, {}), block, op);
    }
  }
  op.SetOutput(std::string(form->is_pir ? kPirResults : form->output_slots[0]),
               {kOutput});
  for (const ir::Attrs::Entry& attr : attrs.entries()) {
    op.SetAttr(attr.name, ir::ToAttribute(attr.value));
  }
  block.AppendOp(std::move(op));
  model.outputs.push_back({kOutput, kOutput, {}});
  REGATTA_ASSIGN_OR_RETURN(ir::Function function, ops::Import(model, {}));
  REGATTA_RETURN_IF_ERROR(ops::Simplify(function));
  return function;
}

// As the first op that reads `value` has it.
const Layout& LayoutWhereRead(const ir::Function& function, const Plan& plan,
                              ir::ValueId value) {
  for (size_t op = 0; op < function.ops.size(); ++op) {
    const ir::ValueIds& operands = function.ops[op].inputs;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == value)
        return plan.layouts[plan.SplitOf(op).operands[i]];
    }
  }
  return plan.LayoutOf(value);
}

}  // namespace

absl::StatusOr<RuleAnswer> AskAsPlanned(
    std::string_view name, const ProcessMesh& mesh,
    const std::vector<DistMetaTensor>& inputs, const ir::Attrs& attrs) {
  REGATTA_ASSIGN_OR_RETURN(RuleAnswer answer,
                           AskRule(name, mesh, inputs, "", attrs));
  // A gradient is split as its forward op is, whatever its operands' layouts.
  if (name.ends_with("_grad")) return answer;
  const bool is_paddles =
      std::ranges::binary_search(SpmdRule::PaddleNames(), name);
  const absl::StatusOr<ir::Function> function =
      is_paddles ? PaddleOp(name, answer.info, inputs, attrs)
                 : CoreOp(absl::StripPrefix(name, "core."), answer.info, inputs,
                          attrs);
  if (!function.ok()) return answer;  // It cannot run so.

  std::vector<Layout> layouts;
  for (const DistMetaTensor& input : inputs) {
    if (!input.initialized()) continue;
    REGATTA_ASSIGN_OR_RETURN(layouts.emplace_back(),
                             input.dist_attr().ToLayout(input.shape()));
  }
  const Plan plan = Propagate(*function, mesh, {}, layouts);
  const auto tensor_in = [&](const Layout& layout) {
    return DistMetaTensor(layout.shape(),
                          TensorDistAttr::FromLayout(layout, mesh));
  };
  RuleAnswer planned = answer;
  planned.outputs[0] = tensor_in(plan.LayoutOf(function->outputs[0].value));
  if (planned.outputs[0].shape() != answer.outputs[0].shape()) return answer;
  auto source = function->inputs.begin();
  for (DistMetaTensor& input : planned.inputs) {
    if (!input.initialized()) continue;
    input = tensor_in(LayoutWhereRead(*function, plan, source++->value));
  }
  for (const ir::Op& op : function->ops) {
    if (!op.inputs.empty()) planned.core_ops.push_back(op.type);
  }
  // Among several core ops, a later one may make the move that the rule shows
  // for an input.
  const bool agrees =
      LayoutTextOf(planned.outputs[0]) == LayoutTextOf(answer.outputs[0]) &&
      (planned.core_ops.size() != 1 ||
       std::ranges::equal(planned.inputs, answer.inputs, {}, LayoutTextOf,
                          LayoutTextOf));
  return agrees ? answer : planned;
}

}  // namespace regatta
