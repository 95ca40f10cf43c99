#include "auto_parallel/step/rounds.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "auto_parallel/step/combine.h"

namespace regatta {
namespace {

// For each value, the first round that can give it.
std::vector<int> FirstRounds(const ir::Function& function) {
  std::vector<int> first(function.values.size());
  for (const ir::Op& op : function.ops) {
    int round = 0;
    for (const ir::ValueId id : op.inputs) round = std::max(round, first[id]);
    if (IsCombine(op)) ++round;
    for (const ir::ValueId id : op.outputs) first[id] = round;
  }
  return first;
}

}  // namespace

std::vector<std::vector<bool>> CutIntoRounds(
    const ir::Function& function, absl::Span<const ir::ValueId> results) {
  const std::vector<int> first = FirstRounds(function);
  int last = 0;
  for (const ir::ValueId id : results) last = std::max(last, first[id]);
  std::vector<std::vector<bool>> rounds(last + 1,
                                        std::vector<bool>(function.ops.size()));
  std::vector<bool> is_awaited(function.ops.size());
  for (int round = last; round >= 0; --round) {
    std::vector<bool> live(function.values.size());
    for (const ir::ValueId id : results) live[id] = round == last;
    for (size_t index = function.ops.size(); index-- > 0;) {
      const ir::Op& op = function.ops[index];
      bool runs = std::ranges::any_of(op.outputs,
                                      [&](ir::ValueId id) { return live[id]; });
      if (IsCombine(op)) {
        if (runs) is_awaited[index] = true;
        runs = is_awaited[index] && first[op.inputs[0]] == round;
      }
      if (!runs) continue;
      rounds[round][index] = true;
      for (const ir::ValueId id : op.inputs) live[id] = true;
    }
  }
  return rounds;
}

}  // namespace regatta
