#include "ops/passes/simplify.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/strings/match.h"
#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"
#include "ops/passes/control_flow.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/folding.h"
#include "ops/passes/verify.h"

namespace regatta::ops {
namespace {

// Rebuilds a function's ops in one sweep. For each op that `Next` gives, keep
// it, keep others that define its results, or replace those by earlier values.
class Rewriter {
 public:
  explicit Rewriter(ir::Function& function)
      : function_(function),
        pending_(std::exchange(function.ops, {})),
        replacements_(function.values.size()),
        producers_(function.values.size(), -1) {
    function.ops.reserve(pending_.size());
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  // Keeps the ops that were not reached, so an early return leaves a function
  // that is still right.
  ~Rewriter() {
    while (ir::Op* op = Next()) Keep(std::move(*op));
    for (auto* bindings : {&function_.outputs, &function_.activations}) {
      for (ir::Binding& binding : *bindings) {
        binding.value = replacements_[binding.value];
      }
    }
  }

  // The next op, with its operands up to date, or null.
  ir::Op* Next() {
    if (next_ == pending_.size()) return nullptr;
    ir::Op& op = pending_[next_++];
    for (ir::ValueId& input : op.inputs) input = replacements_[input];
    return &op;
  }

  void Keep(ir::Op&& op) {
    for (ir::ValueId output : op.outputs) {
      producers_[output] = static_cast<int>(function_.ops.size());
    }
    function_.ops.push_back(std::move(op));
  }

  void KeepUnlessIdentity(ir::Op&& op) {
    if (IsIdentity(op, function_.TypesOf(op.inputs),
                   function_.TypesOf(op.outputs))) {
      Replace(op.outputs, op.inputs);
    } else {
      Keep(std::move(op));
    }
  }

  void Replace(const ir::ValueIds& values, const ir::ValueIds& earlier) {
    for (size_t i = 0; i < values.size(); ++i) {
      replacements_[values[i]] = earlier[i];
    }
  }

  // The kept op that defines `value`, if it is of this type. Valid until
  // `Keep`.
  const ir::Op* Producer(ir::ValueId value, std::string_view type) const {
    const int index = producers_[value];
    if (index < 0 || function_.ops[index].type != type) return nullptr;
    return &function_.ops[index];
  }

 private:
  ir::Function& function_;
  std::vector<ir::Op> pending_;
  size_t next_ = 0;
  std::vector<ir::ValueId> replacements_;
  std::vector<int> producers_;
};

// The contents of the operands, up to the first that is not a constant.
std::vector<Tensor> ConstantOperands(const Rewriter& rewriter,
                                     const ir::Op& op) {
  std::vector<Tensor> operands;
  for (ir::ValueId input : op.inputs) {
    const ir::Op* constant = rewriter.Producer(input, "constant");
    if (constant == nullptr) break;
    operands.push_back(constant->attrs.Literal("value"));
  }
  return operands;
}

// Makes `op` read what `earlier`, an op of the same type, reads.
void Absorb(ir::Op& op, const ir::Op& earlier) {
  op.inputs = earlier.inputs;
  if (op.type != "transpose") return;
  Ints perm = op.attrs.IntList("perm");
  for (int64_t& dim : perm) dim = earlier.attrs.IntList("perm")[dim];
  op.attrs.Set("perm", std::move(perm));
}

struct HashComputation {
  size_t operator()(const ir::Op* op) const {
    return absl::HashOf(op->type, op->inputs, op->attrs.Hash());
  }
};

// With microbatches, batch norm sums over fewer rows than the model itself
// does.
bool IsSumOfBatchNorm(const ir::Op& op) {
  return op.type == "reduce_sum" && op.origin != nullptr &&
         absl::StrContains(op.origin->op_type, "batch_norm");
}

struct SameComputation {
  bool operator()(const ir::Op* a, const ir::Op* b) const {
    return a->type == b->type && a->inputs == b->inputs &&
           a->attrs == b->attrs && IsSumOfBatchNorm(*a) == IsSumOfBatchNorm(*b);
  }
};

ir::Pass Infallible(void (*pass)(ir::Function&)) {
  return [pass](ir::Function& function) {
    pass(function);
    return absl::OkStatus();
  };
}

}  // namespace

absl::Status FoldConstants(ir::Function& function) {
  Rewriter rewriter(function);
  while (ir::Op* op = rewriter.Next()) {
    const std::vector<Tensor> operands = ConstantOperands(rewriter, *op);
    if (op->type == "constant" || operands.size() != op->inputs.size() ||
        !IsPure(*op) ||
        !IsWorthFolding(function.TypesOf(op->inputs),
                        function.TypesOf(op->outputs))) {
      rewriter.KeepUnlessIdentity(std::move(*op));
      continue;
    }
    const auto results = EvaluateOp(op->type, operands, op->attrs);
    if (!results.ok()) {
      rewriter.Keep(std::move(*op));
      return WithOrigin(results.status(), function.ops.back().origin);
    }
    for (size_t i = 0; i < results->size(); ++i) {
      ir::Op constant = ConstantFor(*op, (*results)[i]);
      constant.outputs = {op->outputs[i]};
      rewriter.Keep(std::move(constant));
    }
  }
  return absl::OkStatus();
}

void MergeReshapesAndTransposes(ir::Function& function) {
  Rewriter rewriter(function);
  while (ir::Op* op = rewriter.Next()) {
    if (op->type != "reshape" && op->type != "transpose") {
      rewriter.Keep(std::move(*op));
      continue;
    }
    if (const ir::Op* earlier = rewriter.Producer(op->inputs[0], op->type)) {
      Absorb(*op, *earlier);
    }
    rewriter.KeepUnlessIdentity(std::move(*op));
  }
}

void RemoveCommonSubexpressions(ir::Function& function) {
  Rewriter rewriter(function);
  // The kept ops stay in place: there is room for all that there were.
  absl::flat_hash_set<const ir::Op*, HashComputation, SameComputation> seen;
  while (ir::Op* op = rewriter.Next()) {
    rewriter.Keep(std::move(*op));
    const ir::Op& kept = function.ops.back();
    if (!IsPure(kept)) continue;
    if (const auto [first, is_new] = seen.insert(&kept); !is_new) {
      rewriter.Replace(kept.outputs, (*first)->outputs);
      function.ops.pop_back();
    }
  }
}

void RemoveDeadCode(ir::Function& function) {
  std::vector<bool> live(function.values.size());
  for (const auto* bindings : {&function.inputs, &function.outputs}) {
    for (const ir::Binding& binding : *bindings) live[binding.value] = true;
  }
  const auto is_dead = [&](const ir::Op& op) {
    return std::ranges::none_of(op.outputs, [&](auto id) { return live[id]; });
  };
  for (auto op = function.ops.rbegin(); op != function.ops.rend(); ++op) {
    if (is_dead(*op)) continue;
    for (ir::ValueId input : op->inputs) live[input] = true;
    for (ir::ValueId output : op->outputs) live[output] = true;
  }
  std::erase_if(function.ops, is_dead);
  for (auto* bindings : {&function.parameters, &function.activations}) {
    std::erase_if(*bindings, [&](const ir::Binding& binding) {
      return !live[binding.value];
    });
  }
}

absl::Status Simplify(ir::Function& function,
                      const ir::PassObserver& observer) {
  REGATTA_RETURN_IF_ERROR(Verify(function));
  // Dead code goes first too, so that nothing fails or takes time for its sake.
  ir::PassManager passes;
  passes.Add("remove_dead_code", Infallible(RemoveDeadCode));
  if (std::ranges::any_of(function.ops, ir::IsControlFlow)) {
    passes.Add("simplify_control_flow", [](ir::Function& outer) {
      return SimplifyControlFlow(
          outer, [](ir::Function& region) { return Simplify(region); });
    });
  }
  return passes.Add("fold_constants", FoldConstants)
      .Add("merge_reshapes_and_transposes",
           Infallible(MergeReshapesAndTransposes))
      .Add("remove_common_subexpressions",
           Infallible(RemoveCommonSubexpressions))
      .Add("remove_dead_code", Infallible(RemoveDeadCode))
      .Run(function, observer);
}

}  // namespace regatta::ops
