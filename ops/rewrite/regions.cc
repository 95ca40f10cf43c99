#include "ops/rewrite/regions.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

// Lowers a region of `op`, and appends the operands that it then needs.
absl::Status LowerRegion(const ir::Op& op, const std::vector<bool>& is_weight,
                         FunctionLowering lower, ir::Function& region,
                         ir::Function& outer, ir::ValueIds& operands) {
  const size_t carried = ir::NumCarried(op);
  std::vector<ir::ValueId> outside(region.values.size(), ir::kNoValue);
  const std::vector<ir::Binding> inputs = std::exchange(region.inputs, {});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_captured = i >= carried;
    if (is_captured) outside[inputs[i].value] = op.inputs[i];
    (is_captured && is_weight[op.inputs[i]] ? region.parameters : region.inputs)
        .push_back(inputs[i]);
  }

  REGATTA_ASSIGN_OR_RETURN(const ir::Function load, lower(region));
  outside.resize(region.values.size(), ir::kNoValue);
  std::vector<ir::ValueId> loaded = outside;
  for (const ir::Op& inner : load.ops) {
    ir::Op moved = inner;
    for (ir::ValueId& input : moved.inputs) input = loaded[input];
    const ir::ValueIds results =
        outer.AddOp(std::move(moved), load.TypesOf(inner.outputs));
    for (size_t i = 0; i < results.size(); ++i) {
      loaded[inner.outputs[i]] = results[i];
    }
  }
  for (const ir::Binding& weight : load.outputs) {
    outside[weight.value] = loaded[weight.value];
  }

  region.inputs.resize(carried);
  region.parameters.clear();
  const auto pass_in = [&](ir::ValueId& value) {
    if (outside[value] == ir::kNoValue) return;
    operands.push_back(outside[value]);
    value = region.AddValue(region.TypeOf(value));
    region.parameters.push_back({"", value});
  };
  for (ir::Op& inner : region.ops) std::ranges::for_each(inner.inputs, pass_in);
  for (ir::Binding& output : region.outputs) pass_in(output.value);
  return absl::OkStatus();
}

}  // namespace

absl::Status LowerControlFlow(ir::Function& function,
                              const rewrite::RunsAtLoad& runs_at_load,
                              FunctionLowering lower) {
  if (std::ranges::none_of(function.ops, ir::IsControlFlow)) {
    return absl::OkStatus();
  }
  const std::vector<bool> is_weight =
      rewrite::FindWeights(function, runs_at_load);
  for (ir::Op& op : std::exchange(function.ops, {})) {
    if (ir::IsControlFlow(op)) {
      ir::ValueIds operands = op.inputs;
      operands.resize(ir::NumLeadingOperands(op));
      for (auto& region : op.regions) {
        auto lowered = std::make_shared<ir::Function>(*region);
        REGATTA_RETURN_IF_ERROR(
            LowerRegion(op, is_weight, lower, *lowered, function, operands));
        region = std::move(lowered);
      }
      op.inputs = std::move(operands);
    }
    function.ops.push_back(std::move(op));
  }
  return absl::OkStatus();
}

}  // namespace regatta
