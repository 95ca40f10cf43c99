#include "ops/autodiff/repeat.h"

#include <cstdint>

#include "absl/types/span.h"
#include "ops/defs/queries.h"

namespace regatta::ops {
namespace {

constexpr int kMaxRepeatedOps = 8;

// An operand this many times smaller than the result is cheap to keep.
constexpr int64_t kSmallFraction = 8;

// As many as tanh takes.
constexpr double kMaxOperations = 24;

// Powers, remainders and trigonometry may call the C library for each element.
bool IsCheapElementwise(const ir::Op& op) {
  const OpProperties& properties = PropertiesOf(op);
  return (properties.kind == OpKind::kElementwise ||
          properties.kind == OpKind::kCast) &&
         properties.operations <= kMaxOperations &&
         properties.fused_types == FusedTypes::kAll &&
         properties.sensitivity != Sensitivity::kPeriodic &&
         properties.sensitivity != Sensitivity::kRounds;
}

}  // namespace

std::vector<bool> ChooseRepeated(const GradientGraph& graph) {
  const ir::Function& function = graph.function;
  const auto ops = absl::MakeConstSpan(function.ops);
  std::vector<bool> is_kept(function.values.size());
  for (const ir::Op& op : ops.subspan(graph.num_forward_ops)) {
    for (const ir::ValueId id : op.inputs) is_kept[id] = true;
  }
  std::vector<bool> is_stored(graph.num_forward_values);
  for (const ir::Binding& output : function.outputs) {
    is_stored[output.value] = true;
  }
  for (const ir::Op& op : ops.first(graph.num_forward_ops)) {
    if (IsCheapElementwise(op) || op.type == "reduce_sum") continue;
    for (const ir::ValueId id : op.inputs) is_stored[id] = true;
  }

  // How many ops give each value from those that are kept.
  std::vector<int> costs(graph.num_forward_values);
  std::vector<bool> repeated(graph.num_forward_values);
  bool is_worthwhile = false;
  for (const ir::Op& op : ops.first(graph.num_forward_ops)) {
    if (ConstantValue(op) != nullptr) continue;
    for (const ir::ValueId id : op.outputs) {
      costs[id] = is_kept[id] ? 0 : kMaxRepeatedOps;
    }
    if (!IsCheapElementwise(op) || is_stored[op.outputs[0]]) continue;
    const ir::ValueId result = op.outputs[0];
    const int64_t size = function.TypeOf(result).num_elements();
    int cost = 1;
    for (const ir::ValueId id : op.inputs) {
      const bool is_small =
          function.TypeOf(id).num_elements() * kSmallFraction <= size;
      if (!is_small || repeated[id]) cost += costs[id];
    }
    if (cost > kMaxRepeatedOps) continue;
    costs[result] = cost;
    repeated[result] = true;
    is_worthwhile |= is_kept[result];
  }
  return is_worthwhile ? repeated : std::vector<bool>();
}

}  // namespace regatta::ops
