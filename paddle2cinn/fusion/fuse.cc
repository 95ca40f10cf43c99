#include "paddle2cinn/fusion/fuse.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "ir/cluster/cluster.h"
#include "ir/core/function.h"
#include "ops/defs/queries.h"

namespace regatta::cinn {
namespace {

bool IsScalarConstant(const ir::Function& function, const ir::Op& op) {
  return ops::ConstantValue(op) != nullptr &&
         function.TypeOf(op.outputs[0]).num_elements() == 1;
}

// Makes the op that stands for one cluster.
class Outliner {
 public:
  Outliner(const ir::Function& function, const std::vector<int>& producers)
      : function_(function), producers_(producers) {}

  ir::Op Outline(const ir::Cluster& cluster) && {
    for (const int index : cluster.ops) Copy(function_.ops[index]);
    for (const ir::ValueId output : cluster.outputs) {
      region_.outputs.push_back(
          {absl::StrCat("out", region_.outputs.size()), inner_[output]});
    }
    return {.type = std::string(kFusionOp),
            .inputs = std::move(operands_),
            .outputs = cluster.outputs,
            .origin = function_.ops[cluster.ops.back()].origin,
            .regions = {std::make_shared<ir::Function>(std::move(region_))}};
  }

 private:
  ir::ValueId Copy(ir::Op op) {
    for (ir::ValueId& input : op.inputs) input = Inner(input);
    const ir::ValueId result = op.outputs[0];
    op.outputs.clear();
    return inner_[result] =
               region_.AddOp(std::move(op), {function_.TypeOf(result)})[0];
  }

  ir::ValueId Inner(ir::ValueId value) {
    if (const auto found = inner_.find(value); found != inner_.end()) {
      return found->second;
    }
    const int producer = producers_[value];
    if (producer >= 0 && IsScalarConstant(function_, function_.ops[producer])) {
      return Copy(function_.ops[producer]);
    }
    const ir::ValueId input = region_.AddValue(function_.TypeOf(value));
    region_.inputs.push_back({absl::StrCat("in", operands_.size()), input});
    operands_.push_back(value);
    return inner_[value] = input;
  }

  const ir::Function& function_;
  const std::vector<int>& producers_;
  ir::Function region_;
  ir::ValueIds operands_;
  absl::flat_hash_map<ir::ValueId, ir::ValueId> inner_;
};

}  // namespace

void Fuse(ir::Function& function,
          absl::FunctionRef<bool(const ir::Op&)> is_collective) {
  const std::vector<ir::Cluster> clusters =
      ir::FindClusters(function, [&](const ir::Op& op) {
        return is_collective(op) ? ir::OpTraits{ir::Role::kBarrier}
                                 : ops::FusionTraits(function, op);
      });
  const std::vector<int> producers = function.Producers();
  std::vector<bool> is_fused(function.ops.size());
  std::vector<std::optional<ir::Op>> fusions(function.ops.size());
  for (const ir::Cluster& cluster : clusters) {
    for (const int index : cluster.ops) is_fused[index] = true;
    fusions[cluster.ops.back()] =
        Outliner(function, producers).Outline(cluster);
  }

  std::vector<ir::Op> ops = std::exchange(function.ops, {});
  for (size_t i = 0; i < ops.size(); ++i) {
    if (fusions[i].has_value()) function.ops.push_back(*std::move(fusions[i]));
    if (!is_fused[i]) function.ops.push_back(std::move(ops[i]));
  }
  const std::vector<int> uses = function.UseCounts();
  std::erase_if(function.ops, [&](const ir::Op& op) {
    return IsScalarConstant(function, op) && uses[op.outputs[0]] == 0;
  });
}

}  // namespace regatta::cinn
