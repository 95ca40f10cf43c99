#include "auto_parallel/propagate/control_flow.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "auto_parallel/layout/layout.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

struct ControlFlowSplit {
  std::vector<Layout> operands;
  std::vector<Layout> results;
  std::vector<Plan> regions;
};

// Those of the results from `first` on that are replicated take the layouts in
// which the last region leaves them. Returns whether any changed.
bool AdoptResults(const ir::Function& region, size_t first,
                  ControlFlowSplit& split) {
  bool changed = false;
  for (size_t i = first; i < split.results.size(); ++i) {
    if (!split.results[i].is_replicated()) continue;
    split.results[i] =
        split.regions.back().LayoutOf(region.outputs[i].value).WithoutPartial();
    changed |= !split.results[i].is_replicated();
  }
  return changed;
}

void SplitIf(const ir::Op& op, RegionPlanner plan_region,
             ControlFlowSplit& split) {
  for (const auto& branch : op.regions) {
    std::vector<PinnedValue> pins;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      pins.push_back({branch->inputs[i].value, split.operands[i]});
    }
    split.regions.push_back(plan_region(*branch, pins));
    AdoptResults(*branch, 0, split);
  }
}

void SplitWhile(const ir::Op& op, int retries, RegionPlanner plan_region,
                ControlFlowSplit& split) {
  const ir::Function& body = *op.regions[0];
  const size_t carried = op.outputs.size();
  for (size_t i = 0; i < carried; ++i) split.results[i] = split.operands[i];
  do {
    std::vector<PinnedValue> pins;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      // The body may want only part of what is replicated, as of a bias.
      if (i >= carried && split.operands[i].is_replicated()) continue;
      pins.push_back({body.inputs[i].value,
                      i < carried ? split.results[i] : split.operands[i]});
    }
    split.regions.clear();
    split.regions.push_back(plan_region(body, pins));
  } while (retries-- > 0 && AdoptResults(body, 1, split));
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    split.operands[i] = split.regions[0].LayoutOf(body.inputs[i].value);
  }
}

LayoutIds AddAll(const std::vector<Layout>& layouts, Plan& plan) {
  LayoutIds ids;
  for (const Layout& layout : layouts) ids.push_back(plan.layouts.Add(layout));
  return ids;
}

}  // namespace

int SplitControlFlow(const ir::Function& function, size_t index, int retries,
                     RegionPlanner plan_region, Plan& plan) {
  const ir::Op& op = function.ops[index];
  ControlFlowSplit split;
  for (const ir::ValueId input : op.inputs) {
    split.operands.push_back(plan.LayoutOf(input).WithoutPartial());
  }
  split.operands[0] = Layout::Replicated(split.operands[0].shape());
  for (const ir::ValueId output : op.outputs) {
    split.results.push_back(Layout::Replicated(function.TypeOf(output).shape));
  }
  if (ir::IsLoop(op)) {
    SplitWhile(op, retries, plan_region, split);
  } else {
    SplitIf(op, plan_region, split);
  }

  for (Plan& region : split.regions) {
    region.output_layouts = AddAll(split.results, region);
  }
  plan.regions[index] = std::move(split.regions);
  OpSplit outer = plan.SplitOf(index);
  outer.operands = AddAll(split.operands, plan);
  outer.results = AddAll(split.results, plan);
  plan.splits.push_back(std::move(outer));
  return static_cast<int>(plan.splits.size()) - 1;
}

}  // namespace regatta
