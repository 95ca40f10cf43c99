#include "runtime/executor/order.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"
#include "runtime/executor/allocate.h"

namespace regatta {
namespace {

int64_t PriorityOf(const ir::Op& op) {
  return op.origin == nullptr ? 0 : op.origin->scheduling_priority;
}

}  // namespace

bool IsCollective(const ir::Op& op, absl::Span<const ReshardStep> steps) {
  if (op.type == kStartOp) return true;  // In a region that is lowered.
  if (op.type == kReshardOp) {
    return Communicates(steps[op.attrs.Int("step")].kind);
  }
  for (const auto& region : op.regions) {
    for (const ir::Op& nested : region->ops) {
      if (IsCollective(nested, steps)) return true;
    }
  }
  return false;
}

void OrderByPriority(absl::Span<const ReshardStep> steps,
                     ir::Function& function) {
  std::vector<ir::Op>& ops = function.ops;
  if (std::ranges::none_of(ops, PriorityOf)) return;

  const int count = static_cast<int>(ops.size());
  const std::vector<int> producers = function.Producers();
  std::vector<std::vector<int>> followers(count);
  std::vector<int> blockers(count);
  using Candidate = std::pair<int64_t, int>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> ready;
  int last_collective = -1;
  for (int i = 0; i < count; ++i) {
    const auto follow = [&](int earlier) {
      if (earlier < 0) return;
      followers[earlier].push_back(i);
      ++blockers[i];
    };
    for (const ir::ValueId input : ops[i].inputs) follow(producers[input]);
    if (IsCollective(ops[i], steps)) follow(std::exchange(last_collective, i));
    if (blockers[i] == 0) ready.emplace(PriorityOf(ops[i]), i);
  }

  std::vector<ir::Op> ordered;
  ordered.reserve(count);
  while (!ready.empty()) {
    const int next = ready.top().second;
    ready.pop();
    ordered.push_back(std::move(ops[next]));
    for (const int i : followers[next]) {
      if (--blockers[i] == 0) ready.emplace(PriorityOf(ops[i]), i);
    }
  }
  ops = std::move(ordered);
}

void SplitCollectives(absl::Span<const ReshardStep> steps,
                      ir::Function& function) {
  const std::vector<int> uses = function.UseCounts();
  std::vector<ir::Op> ops = std::exchange(function.ops, {});
  std::vector<ir::Op> waits;
  std::vector<int> pending_wait(function.values.size(), -1);
  const auto finish = [&](ir::ValueId value) {
    if (const int wait = std::exchange(pending_wait[value], -1); wait >= 0) {
      function.ops.push_back(waits[wait]);
    }
  };

  for (ir::Op& op : ops) {
    for (const ir::ValueId input : op.inputs) finish(input);
    if (op.type != kReshardOp || !IsCollective(op, steps)) {
      function.ops.push_back(std::move(op));
      continue;
    }
    const ir::ValueId result = op.outputs[0];
    ir::Op wait = op;
    op.type = kStartOp;
    op.outputs = {function.AddValue(function.TypeOf(result)),
                  function.AddValue(BytesType(op.attrs.Int("staging_bytes")))};
    wait.type = kWaitOp;
    wait.inputs = {op.outputs[0], op.inputs[0], op.outputs[1]};
    function.ops.push_back(std::move(op));
    pending_wait[result] = static_cast<int>(waits.size());
    waits.push_back(std::move(wait));
    // A rank whose share is empty may have no reader, and only others to serve.
    if (uses[result] == 0) finish(result);
  }
  for (const ir::Op& wait : waits) finish(wait.outputs[0]);
}

}  // namespace regatta
