#include "ops/rewrite/split_weights.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/core/function.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta::rewrite {
namespace {

constexpr int64_t kLargestStoredBroadcast = 4096;

bool CanRunAtLoad(const ir::Op& op, const RunsAtLoad& runs_at_load) {
  const ops::OpDef* def = ops::FindOp(op.type);
  if (def == nullptr) return runs_at_load && runs_at_load(op);
  return !def->is_random && op.regions.empty();
}

bool StaysInStep(const ir::Op& op, const ir::Function& function) {
  const int64_t elements = function.TypeOf(op.outputs[0]).num_elements();
  return (op.type == "broadcast" && elements > kLargestStoredBroadcast) ||
         (op.type == "constant" && elements == 1);
}

}  // namespace

std::vector<bool> FindWeights(const ir::Function& function,
                              const RunsAtLoad& runs_at_load) {
  std::vector<bool> is_weight(function.values.size());
  for (const ir::Binding& parameter : function.parameters) {
    is_weight[parameter.value] = true;
  }
  for (const ir::Op& op : function.ops) {
    if (std::ranges::all_of(op.inputs,
                            [&](ir::ValueId v) { return is_weight[v]; }) &&
        CanRunAtLoad(op, runs_at_load)) {
      for (const ir::ValueId output : op.outputs) is_weight[output] = true;
    }
  }
  return is_weight;
}

ir::Function SplitOffWeights(ir::Function& function,
                             const RunsAtLoad& runs_at_load) {
  std::vector<bool> is_weight = FindWeights(function, runs_at_load);
  ir::Function load;
  load.values = function.values;
  load.parameters = std::exchange(function.parameters, {});

  std::vector<bool> read(function.values.size());
  for (const ir::Binding& output : function.outputs) read[output.value] = true;
  std::vector<ir::Op> step_ops;
  step_ops.reserve(function.ops.size());
  for (ir::Op& op : std::views::reverse(function.ops)) {
    if (!op.outputs.empty() && is_weight[op.outputs[0]]) {
      load.ops.push_back(op);
      if (!read[op.outputs[0]] || !StaysInStep(op, function)) continue;
      is_weight[op.outputs[0]] = false;
    }
    for (const ir::ValueId input : op.inputs) read[input] = true;
    step_ops.push_back(std::move(op));
  }
  std::ranges::reverse(load.ops);
  std::ranges::reverse(step_ops);
  function.ops = std::move(step_ops);
  function.activations.clear();

  for (const ir::Binding& parameter : load.parameters) {
    if (read[parameter.value]) load.outputs.push_back(parameter);
    read[parameter.value] = false;
  }
  for (ir::ValueId value = 0; value < std::ssize(read); ++value) {
    if (read[value] && is_weight[value]) {
      load.outputs.push_back({absl::StrCat("folded_", value), value});
    }
  }
  function.parameters = load.outputs;
  return load;
}

}  // namespace regatta::rewrite
