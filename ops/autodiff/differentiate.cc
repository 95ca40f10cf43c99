#include "ops/autodiff/differentiate.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "framework/base/data_type.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/backward_pass.h"
#include "ops/autodiff/repeat.h"

namespace regatta::ops {
namespace {

// Drops the backward ops that the gradients of `sources` do not need.
void RemoveDeadBackwardOps(GradientGraph& module,
                           const std::vector<ir::ValueId>& sources) {
  std::vector<ir::Op>& ops = module.function.ops;
  std::vector<bool> live(module.function.values.size());
  for (const ir::ValueId source : sources) {
    live[module.gradients[source]] = true;
    const Reach reach = module.reached[source];
    if (IsConditional(reach)) live[reach] = true;
  }
  const auto is_live = [&](const ir::Op& op) {
    return std::ranges::any_of(op.outputs, [&](auto id) { return live[id]; });
  };
  for (size_t index = ops.size(); index-- > module.num_forward_ops;) {
    if (!is_live(ops[index])) continue;
    for (const ir::ValueId id : ops[index].inputs) live[id] = true;
    for (const ir::ValueId id : ops[index].outputs) live[id] = true;
  }
  size_t kept = module.num_forward_ops;
  for (size_t index = kept; index < ops.size(); ++index) {
    if (!is_live(ops[index])) continue;
    if (kept != index) ops[kept] = std::move(ops[index]);
    module.forward_ops[kept++] = module.forward_ops[index];
  }
  ops.resize(kept);
  module.forward_ops.resize(kept);
  for (ir::ValueId& gradient : module.gradients) {
    if (gradient != ir::kNoValue && !live[gradient]) gradient = ir::kNoValue;
  }
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) module.primals[id] = ir::kNoValue;
  }
}

absl::StatusOr<GradientGraph> AppendBackward(
    const ir::Function& forward, const std::vector<ir::ValueId>& sources,
    double loss_scale, std::vector<bool> repeated) {
  const ir::ValueId loss = forward.outputs[0].value;
  GradientGraph result{.function = forward,
                       .num_forward_ops = forward.ops.size(),
                       .num_forward_values = forward.values.size()};
  BackwardPass pass(forward, result.function, sources, {loss});
  pass.Repeat(std::move(repeated));
  pass.Seed(loss,
            ConstantTerm(pass, Tensor::Full(forward.TypeOf(loss), loss_scale)));
  REGATTA_RETURN_IF_ERROR(pass.Run());
  result.forward_ops = pass.forward_ops();
  result.primals = pass.primals();
  result.gradients = pass.gradients();
  result.reached.resize(forward.values.size(), kNeverReached);
  for (const ir::ValueId source : sources) {
    result.reached[source] = pass.reached()[source];
  }
  RemoveDeadBackwardOps(result, sources);
  return result;
}

}  // namespace

absl::StatusOr<GradientGraph> Differentiate(const ir::Module& module,
                                            double loss_scale) {
  const ir::Function& forward = module.function;
  const ir::ValueId loss =
      forward.outputs.empty() ? ir::kNoValue : forward.outputs[0].value;
  if (loss == ir::kNoValue || !IsFloat(forward.TypeOf(loss).dtype) ||
      forward.TypeOf(loss).num_elements() != 1) {
    return absl::InvalidArgumentError("the loss must be one float");
  }
  std::vector<ir::ValueId> sources;
  for (const auto& [name, value] : forward.parameters) {
    if (module.trainable.contains(name)) sources.push_back(value);
  }
  REGATTA_ASSIGN_OR_RETURN(GradientGraph first,
                           AppendBackward(forward, sources, loss_scale, {}));
  std::vector<bool> repeated = ChooseRepeated(first);
  if (repeated.empty()) return first;
  return AppendBackward(forward, sources, loss_scale, std::move(repeated));
}

}  // namespace regatta::ops
