#include "auto_parallel/propagate/split_chooser.h"

#include <vector>

#include "auto_parallel/factors/infer.h"

namespace regatta {

int SplitChooser::Infer(size_t op, const LayoutIds& known) {
  const int index = plan_.SplitOf(op).signature;
  const auto [entry, is_new] = inferred_.try_emplace({index, known});
  if (!is_new) return entry->second;

  std::vector<const Layout*> layouts;
  for (const LayoutId id : known) {
    layouts.push_back(id == kNoLayout ? nullptr : &plan_.layouts[id]);
  }
  const auto all = absl::MakeConstSpan(layouts);
  const ops::Signature& signature = plan_.signatures[index];
  const size_t operands = signature.operands.size();
  ChoiceOptions options{conflicts_, partials_};
  for (const ir::ValueId input : function_.ops[op].inputs) {
    options.is_float.push_back(IsFloat(function_.TypeOf(input).dtype));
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
