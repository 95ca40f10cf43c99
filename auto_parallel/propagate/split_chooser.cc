#include "auto_parallel/propagate/split_chooser.h"

#include <cmath>
#include <vector>

#include "auto_parallel/factors/infer.h"
#include "ops/defs/queries.h"

namespace regatta {

namespace {

// A constant number by which the parts of a sum can be multiplied or divided.
bool IsPlainScale(const ir::Op& op) {
  const Tensor* value = ops::ConstantValue(op);
  return value != nullptr && value->num_elements() == 1 &&
         std::isnormal(value->ToDoubles()[0]);
}

}  // namespace

SplitChooser::SplitChooser(const ir::Function& function, Plan& plan,
                           Conflicts conflicts, Partials partials)
    : function_(function),
      plan_(plan),
      conflicts_(conflicts),
      partials_(partials),
      is_plain_scale_(function.values.size()) {
  // Plan files of versions 1 and 2 hold their differences from that choice.
  if (conflicts == Conflicts::kLargestWins) return;
  for (const ir::Op& op : function.ops) {
    if (IsPlainScale(op)) is_plain_scale_[op.outputs[0]] = true;
  }
}

int SplitChooser::Infer(size_t op, const LayoutIds& known) {
  const int index = plan_.SplitOf(op).signature;
  const ir::ValueIds& inputs = function_.ops[op].inputs;
  const bool is_scaled = inputs.size() == 2 && (is_plain_scale_[inputs[0]] ||
                                                is_plain_scale_[inputs[1]]);
  const auto [entry, is_new] = inferred_.try_emplace({index, known, is_scaled});
  if (!is_new) return entry->second;

  std::vector<const Layout*> layouts;
  for (const LayoutId id : known) {
    layouts.push_back(id == kNoLayout ? nullptr : &plan_.layouts[id]);
  }
  const auto all = absl::MakeConstSpan(layouts);
  const ops::Signature& signature = plan_.signatures[index];
  const size_t operands = signature.operands.size();
  ChoiceOptions options{conflicts_, partials_};
  for (const ir::ValueId input : inputs) {
    options.may_be_infinite.push_back(!is_scaled &&
                                      IsFloat(function_.TypeOf(input).dtype));
  }
  ChosenSplit chosen = ChooseSplit(
      signature, {all.first(operands), all.subspan(operands)}, options);
  return entry->second = plan_.AddSplit(index, std::move(chosen.assignment));
}

int SplitChooser::Refine(int split, LayoutId wanted) {
  const OpSplit& coarse = plan_.splits[split];
  if (coarse.results[0] == wanted) return split;
  const auto [entry, is_new] = refined_.try_emplace({split, wanted}, split);
  if (is_new) {
    Assignment finer =
        RefineAssignment(plan_.signatures[coarse.signature], coarse.assignment,
                         0, plan_.layouts[wanted]);
    if (finer != coarse.assignment) {
      entry->second = plan_.AddSplit(coarse.signature, std::move(finer));
    }
  }
  return entry->second;
}

}  // namespace regatta
