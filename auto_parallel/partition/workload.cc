#include "auto_parallel/partition/workload.h"

#include <algorithm>

#include "auto_parallel/reshard/cost.h"
#include "ops/defs/flops.h"

namespace regatta {

namespace {

void AddCollectives(const ir::Function& function,
                    const std::vector<ReshardStep>& steps, bool in_control_flow,
                    std::vector<Collective>& collectives) {
  for (const ir::Op& op : function.ops) {
    for (const auto& region : op.regions) {
      AddCollectives(*region, steps, /*in_control_flow=*/true, collectives);
    }
    if (op.type != kReshardOp) continue;
    const ReshardStep& step = steps[op.attrs.Int("step")];
    if (!Communicates(step.kind)) continue;
    const DataType dtype = function.TypeOf(op.inputs[0]).dtype;
    collectives.push_back(
        {&step, CommunicatedBytes(step, dtype), op.origin, in_control_flow});
  }
}

}  // namespace

int64_t CountFlops(const ir::Function& function) {
  int64_t flops = 0;
  for (const ir::Op& op : function.ops) {
    int64_t most_in_region = 0;
    for (const auto& region : op.regions) {
      most_in_region = std::max(most_in_region, CountFlops(*region));
    }
    flops += most_in_region + ops::FlopsOf(function, op);
  }
  return flops;
}

std::vector<Collective> ListCollectives(const RankProgram& program) {
  std::vector<Collective> collectives;
  AddCollectives(program.function, program.steps, /*in_control_flow=*/false,
                 collectives);
  return collectives;
}

}  // namespace regatta
