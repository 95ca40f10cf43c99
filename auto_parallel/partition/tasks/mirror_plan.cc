#include "auto_parallel/partition/tasks/mirror_plan.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/propagate/split_chooser.h"
#include "auto_parallel/step/layers.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

constexpr LayoutId kReadersDiffer = -2;

void JoinReader(LayoutId& wanted, LayoutId layout) {
  wanted = wanted == kNoLayout || wanted == layout ? layout : kReadersDiffer;
}

class Mirror {
 public:
  Mirror(const StepPlan& plan, const UnrolledStep& step)
      : source_(plan.batches.module.function),
        forward_(plan.forward),
        is_activation_(FindActivations(source_)),
        step_(step),
        function_(step.function),
        plan_(function_, forward_.mesh),
        chooser_(function_, plan_, Conflicts::kLargestWins,
                 Partials::kAlsoThroughProducts) {
    for (LayoutId id = 0; id < forward_.layouts.size(); ++id) {
      ids_.push_back(plan_.layouts.Add(forward_.layouts[id]));
    }
  }

  Plan Run() && {
    HoldForwardValues();
    for (size_t op = 0; op < function_.ops.size(); ++op) {
      if (!step_.ops[op].is_gradient) {
        CopySplit(op);
      } else if (ir::IsControlFlow(function_.ops[op])) {
        SetSplit(op, PropagateIntoRegions(function_, op, plan_));
      } else {
        SplitGradient(op);
      }
    }
    RefineGradients();
    return std::move(plan_);
  }

 private:
  LayoutId Whole(LayoutId id) {
    const Layout& layout = plan_.layouts[id];
    return layout.is_partial() ? plan_.layouts.Add(layout.WithoutPartial())
                               : id;
  }

  // A partial value is saved as its readers reduce it, or the backward pass
  // would reduce it again.
  void HoldForwardValues() {
    std::vector<LayoutId> wanted(source_.values.size(), kNoLayout);
    for (size_t op = 0; op < source_.ops.size(); ++op) {
      const ir::ValueIds& inputs = source_.ops[op].inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        JoinReader(wanted[inputs[i]], forward_.SplitOf(op).operands[i]);
      }
    }
    for (size_t value = 0; value < step_.sources.size(); ++value) {
      const ir::ValueId source = step_.sources[value];
      if (source == ir::kNoValue) continue;
      const bool is_reduced =
          forward_.LayoutOf(source).is_partial() && wanted[source] >= 0;
      plan_.value_layouts[value] =
          ids_[is_reduced ? wanted[source] : forward_.value_layouts[source]];
    }
  }

  void CopySplit(size_t op) {
    const int source = step_.ops[op].source;
    const auto [entry, is_new] = copies_.try_emplace(
        forward_.op_splits[source], static_cast<int>(plan_.splits.size()));
    if (is_new) {
      OpSplit split = forward_.SplitOf(source);
      split.signature = plan_.SplitOf(op).signature;
      for (LayoutIds* layouts : {&split.operands, &split.results}) {
        for (LayoutId& layout : *layouts) layout = ids_[layout];
      }
      plan_.splits.push_back(std::move(split));
    }
    plan_.op_splits[op] = entry->second;
    if (forward_.regions.contains(source)) {
      plan_.regions[op] = forward_.regions.at(source);
    }
  }

  void SetSplit(size_t op, int split) {
    plan_.op_splits[op] = split;
    const ir::ValueIds& outputs = function_.ops[op].outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      plan_.value_layouts[outputs[i]] = plan_.splits[split].results[i];
    }
  }

  // How the forward op read or gave its value `source`, or kNoLayout.
  LayoutId ForwardLayout(int op, ir::ValueId source) {
    const ir::Op& forward = source_.ops[op];
    const OpSplit& split = forward_.SplitOf(op);
    for (size_t i = 0; i < forward.inputs.size(); ++i) {
      if (forward.inputs[i] == source) return Whole(ids_[split.operands[i]]);
    }
    for (size_t i = 0; i < forward.outputs.size(); ++i) {
      if (forward.outputs[i] == source) return Whole(ids_[split.results[i]]);
    }
    return kNoLayout;
  }

  LayoutId OperandHint(const StepOp& place, ir::ValueId value) {
    const LayoutId held = plan_.value_layouts[value];
    if (step_.sources[value] != ir::kNoValue) {
      const LayoutId used = ForwardLayout(place.source, step_.sources[value]);
      return used != kNoLayout ? used : Whole(held);
    }
    const ir::ValueIds& results = source_.ops[place.source].outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      // What only weights go into stays partial, for the last microbatch.
      if (place.result_gradients[i] == value && is_activation_[results[i]]) {
        return ForwardLayout(place.source, results[i]);
      }
    }
    return held;
  }

  LayoutId ResultHint(size_t index, ir::ValueId value,
                      const LayoutIds& operands) {
    const ir::ValueId primal = step_.primals[value];
    if (primal == ir::kNoValue) return kNoLayout;
    const ir::Op& op = function_.ops[index];
    if (op.type != "add") return ForwardLayout(step_.ops[index].source, primal);
    // Contributions that are alike are summed first, and moved once.
    return operands[0] == operands[1]
               ? kNoLayout
               : Whole(ids_[forward_.value_layouts[primal]]);
  }

  void SplitGradient(size_t index) {
    const ir::Op& op = function_.ops[index];
    LayoutIds known;
    for (const ir::ValueId input : op.inputs) {
      known.push_back(OperandHint(step_.ops[index], input));
    }
    for (const ir::ValueId output : op.outputs) {
      known.push_back(ResultHint(index, output, known));
    }
    SetSplit(index, chooser_.Infer(index, known));
  }

  // Splits further what all its readers want only part of, such as a broadcast.
  void RefineGradients() {
    std::vector<LayoutId> wanted(function_.values.size(), kNoLayout);
    for (const ir::ValueId gradient : step_.parameter_gradients) {
      if (gradient != ir::kNoValue) wanted[gradient] = kReadersDiffer;
    }
    for (size_t index = function_.ops.size(); index-- > 0;) {
      const ir::Op& op = function_.ops[index];
      if (!step_.ops[index].is_gradient) continue;
      const LayoutId target = wanted[op.outputs[0]];
      if (op.outputs.size() == 1 && op.regions.empty() && target >= 0) {
        SetSplit(index, chooser_.Refine(plan_.op_splits[index], target));
      }
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        JoinReader(wanted[op.inputs[i]], plan_.SplitOf(index).operands[i]);
      }
    }
  }

  const ir::Function& source_;
  const Plan& forward_;
  const std::vector<bool> is_activation_;
  const UnrolledStep& step_;
  const ir::Function& function_;
  Plan plan_;
  SplitChooser chooser_;

  std::vector<LayoutId> ids_;  // For each layout of the forward plan.
  absl::flat_hash_map<int, int> copies_;
};

}  // namespace

Plan MirrorPlan(const StepPlan& plan, const UnrolledStep& step) {
  return Mirror(plan, step).Run();
}

}  // namespace regatta
