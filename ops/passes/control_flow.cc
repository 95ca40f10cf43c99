#include "ops/passes/control_flow.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "ir/core/control_flow.h"
#include "ops/defs/registry.h"
#include "ops/passes/folding.h"

namespace regatta::ops {
namespace {

// The loop may never run, and then nothing in it may fail. Only an index, an
// integer divisor or a user's own op can.
bool CannotFail(const ir::Function& function, const ir::Op& op) {
  return FindOp(op.type)->example != nullptr &&
         (op.inputs.size() < 2 ||
          std::ranges::none_of(op.inputs, [&](ir::ValueId input) {
            return IsInteger(function.TypeOf(input).dtype);
          }));
}

// Appends to `outer` the ops of `body` that read only constants and operands
// that never change, and passes their results in. Ops on constants alone are
// only copied: they are computed at load, or for free in a fused kernel.
void Hoist(ir::Op& loop, ir::Function& body, ir::Function& outer) {
  std::vector<ir::ValueId> outside(body.values.size(), ir::kNoValue);
  std::vector<bool> is_known(body.values.size());
  for (size_t i = loop.outputs.size(); i < loop.inputs.size(); ++i) {
    outside[body.inputs[i].value] = loop.inputs[i];
  }
  for (ir::Op& op : std::exchange(body.ops, {})) {
    const auto is_outside = [&](auto id) {
      return outside[id] != ir::kNoValue;
    };
    if (!std::ranges::all_of(op.inputs, is_outside) || !IsPure(op) ||
        !CannotFail(body, op)) {
      body.ops.push_back(std::move(op));
      continue;
    }
    const bool known =
        std::ranges::all_of(op.inputs, [&](auto id) { return is_known[id]; });
    ir::Op copy = op;
    for (ir::ValueId& input : copy.inputs) input = outside[input];
    const ir::ValueIds results =
        outer.AddOp(std::move(copy), body.TypesOf(op.outputs));
    for (size_t i = 0; i < results.size(); ++i) {
      outside[op.outputs[i]] = results[i];
      is_known[op.outputs[i]] = known;
      if (known) continue;
      loop.inputs.push_back(results[i]);
      body.inputs.push_back({"", op.outputs[i]});
    }
    if (known) body.ops.push_back(std::move(op));
  }
}

void DropUnreadOperands(ir::Op& op, std::vector<ir::Function>& regions) {
  std::vector<bool> is_read(op.inputs.size());
  for (const ir::Function& region : regions) {
    const std::vector<int> uses = region.UseCounts();
    for (size_t i = 0; i < is_read.size(); ++i) {
      if (i < ir::NumLeadingOperands(op) || uses[region.inputs[i].value] > 0) {
        is_read[i] = true;
      }
    }
  }
  const auto keep_read = [&](auto& items) {
    size_t kept = 0;
    for (size_t i = 0; i < is_read.size(); ++i) {
      if (is_read[i]) items[kept++] = items[i];
    }
    items.resize(kept);
  };
  keep_read(op.inputs);
  for (ir::Function& region : regions) keep_read(region.inputs);
}

}  // namespace

absl::Status SimplifyControlFlow(
    ir::Function& function,
    absl::FunctionRef<absl::Status(ir::Function&)> simplify) {
  absl::Status status;
  for (ir::Op& op : std::exchange(function.ops, {})) {
    if (ir::IsControlFlow(op)) {
      std::vector<ir::Function> regions;
      for (const auto& region : std::exchange(op.regions, {})) {
        status.Update(simplify(regions.emplace_back(*region)));
      }
      if (ir::IsLoop(op)) Hoist(op, regions[0], function);
      DropUnreadOperands(op, regions);
      for (ir::Function& region : regions) {
        op.regions.push_back(std::make_shared<ir::Function>(std::move(region)));
      }
    }
    function.ops.push_back(std::move(op));
  }
  return status;
}

}  // namespace regatta::ops
