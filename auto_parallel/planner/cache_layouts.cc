#include "auto_parallel/planner/cache_layouts.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "auto_parallel/factors/assignment.h"
#include "ops/defs/attention.h"
#include "ops/defs/cache.h"

namespace regatta {
namespace {

constexpr int kKeys = 1;
constexpr int kValues = 2;

bool ReadsCaches(const ir::Op& op, const std::vector<bool>& is_cache) {
  return op.type == ops::kAttentionOp && is_cache[op.inputs[kKeys]];
}

// The split of an op that takes `operand` in `held`, and splits no other
// factor.
Assignment AssignmentFor(const ops::Signature& signature, int operand,
                         const Layout& held) {
  Assignment assignment = ReplicatedAssignment(signature);
  for (int dim = 0; dim < held.rank(); ++dim) {
    if (AxesOf(held.dim(dim)).empty()) continue;
    assignment.factors[signature.operands[operand][dim][0]] = held.dim(dim);
  }
  return assignment;
}

void SetSplit(const ir::Op& op, size_t index, Assignment assignment,
              Plan& plan) {
  if (assignment == plan.SplitOf(index).assignment) return;
  plan.op_splits[index] =
      plan.AddSplit(plan.SplitOf(index).signature, std::move(assignment));
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    plan.value_layouts[op.outputs[i]] = plan.SplitOf(index).results[i];
  }
}

}  // namespace

void SplitCachesAsRead(const ir::Function& function, Plan& plan) {
  const std::vector<bool> is_cache = ops::FindCaches(function);
  const std::vector<int> producers = function.Producers();
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Op& op = function.ops[index];
    if (ops::IsCacheWrite(op)) {
      plan.value_layouts[op.inputs[0]] = plan.SplitOf(index).operands[0];
    }
    if (!ReadsCaches(op, is_cache)) continue;
    for (const int operand : {kKeys, kValues}) {
      const Layout& read = plan.layouts[plan.SplitOf(index).operands[operand]];
      std::vector<DimLayout> dims = Layout::Replicated(read.shape()).dims();
      for (const int dim : {0, 2}) dims[dim] = read.dim(dim);
      const ir::Op& write = function.ops[producers[op.inputs[operand]]];
      plan.value_layouts[write.inputs[0]] =
          plan.layouts.Add(Layout(std::move(dims)));
    }
  }
  ReadCachesAsHeld(function, plan);
}

void ReadCachesAsHeld(const ir::Function& function, Plan& plan) {
  const std::vector<bool> is_cache = ops::FindCaches(function);
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Op& op = function.ops[index];
    const ops::Signature& signature = plan.SignatureOf(index);
    if (ops::IsCacheWrite(op)) {
      SetSplit(op, index,
               AssignmentFor(signature, 0, plan.LayoutOf(op.inputs[0])), plan);
      plan.value_layouts[op.outputs[0]] = plan.value_layouts[op.inputs[0]];
    }
    if (!ReadsCaches(op, is_cache)) continue;
    const Assignment plain =
        AssignmentFor(signature, kKeys, plan.LayoutOf(op.inputs[kKeys]));
    // Ranks that share a key head may still divide its queries' heads.
    Assignment grouped = plain;
    if (plain.factors.size() > ops::kAttentionGroup) {
      grouped.factors[ops::kAttentionGroup] =
          plan.SplitOf(index).assignment.factors[ops::kAttentionGroup];
    }
    SetSplit(op, index, IsValid(signature, grouped) ? grouped : plain, plan);
  }
}

}  // namespace regatta
