#include "auto_parallel/step/own_values.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "auto_parallel/step/combine.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

// An `if` may write a counter beside its rows, so each result counts alone.
void NoteControlFlow(const ir::Op& op, std::vector<bool>& is_own) {
  std::vector<bool> operands;
  for (const ir::ValueId id : op.inputs) operands.push_back(is_own[id]);
  const bool is_loop = ir::IsLoop(op);
  std::vector<bool> before;
  while (std::exchange(before, operands) != operands) {
    for (const auto& region : op.regions) {
      ir::ValueIds sources;
      for (size_t i = 0; i < operands.size(); ++i) {
        if (operands[i]) sources.push_back(region->inputs[i].value);
      }
      const std::vector<bool> inner = FindOwnValues(*region, sources);
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        if (operands[0] || inner[region->outputs[i].value] ||
            (is_loop && operands[i])) {
          is_own[op.outputs[i]] = true;
          if (is_loop) operands[i] = true;
        }
      }
    }
  }
}

ir::ValueIds RowInputs(const Microbatches& batches) {
  ir::ValueIds values;
  for (size_t i = 0; i < batches.inputs.size(); ++i) {
    if (batches.inputs[i].axis < 0) continue;
    values.push_back(batches.module.function.inputs[i].value);
  }
  return values;
}

}  // namespace

std::vector<bool> FindOwnValues(const ir::Function& function,
                                absl::Span<const ir::ValueId> sources) {
  std::vector<bool> is_own(function.values.size());
  for (const ir::ValueId id : sources) is_own[id] = true;
  for (const ir::Op& op : function.ops) {
    if (IsCombine(op) || std::ranges::none_of(op.inputs, [&](ir::ValueId id) {
          return is_own[id];
        })) {
      continue;
    }
    if (ir::IsControlFlow(op)) {
      NoteControlFlow(op, is_own);
    } else {
      for (const ir::ValueId id : op.outputs) is_own[id] = true;
    }
  }
  return is_own;
}

ir::ValueIds RunningStatistics(const Microbatches& batches) {
  const ir::Function& function = batches.module.function;
  const std::vector<bool> is_own = FindOwnValues(function, RowInputs(batches));
  absl::flat_hash_set<std::string_view> names;
  for (const auto& [name, value] :
       absl::MakeSpan(function.outputs).subspan(batches.module.num_results)) {
    if (is_own[value]) names.insert(name);
  }
  ir::ValueIds values;
  for (const auto& [name, value] : function.parameters) {
    if (names.contains(name)) values.push_back(value);
  }
  return values;
}

ir::ValueIds OwnSources(const Microbatches& batches) {
  ir::ValueIds values = RowInputs(batches);
  const ir::ValueIds running = RunningStatistics(batches);
  values.insert(values.end(), running.begin(), running.end());
  return values;
}

}  // namespace regatta
