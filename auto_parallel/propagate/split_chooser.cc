#include "auto_parallel/propagate/split_chooser.h"

#include <algorithm>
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
  Assignment assignment =
      InferAssignment(signature, {all.first(operands), all.subspan(operands)});
  if (assignment.linearity >= 0 &&
      !StaysPartial(function_.ops[op],
                    signature.linear[assignment.linearity])) {
    assignment = {std::move(assignment.factors)};
  }
  return entry->second = plan_.AddSplit(index, std::move(assignment));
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

bool SplitChooser::StaysPartial(const ir::Op& op,
                                const ops::Linearity& linear) const {
  int64_t growth = 0;
  for (const ir::ValueId output : op.outputs) {
    growth += function_.TypeOf(output).num_elements();
  }
  for (int i = 0; i < std::ssize(op.inputs); ++i) {
    const TensorType& type = function_.TypeOf(op.inputs[i]);
    if (std::ranges::count(linear.operands, i) > 0) {
      growth -= type.num_elements();
    } else if (partials_ == Partials::kExact && IsFloat(type.dtype)) {
      return false;
    }
  }
  return growth <= 0;
}

}  // namespace regatta
