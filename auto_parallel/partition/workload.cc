#include "auto_parallel/partition/workload.h"

#include "auto_parallel/reshard/cost.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta {

int64_t CountFlops(const ir::Function& function) {
  int64_t flops = 0;
  for (const ir::Op& op : function.ops) {
    const ops::OpDef* def = ops::FindOp(op.type);
    if (def == nullptr || !def->flops) continue;
    flops += def->flops(
        {function.TypesOf(op.inputs), function.TypesOf(op.outputs), op.attrs});
  }
  return flops;
}

std::vector<Collective> ListCollectives(const RankProgram& program) {
  std::vector<Collective> collectives;
  for (const ir::Op& op : program.function.ops) {
    if (op.type != kReshardOp) continue;
    const ReshardStep& step = program.steps[op.attrs.Int("step")];
    if (!Communicates(step.kind)) continue;
    const DataType dtype = program.function.TypeOf(op.inputs[0]).dtype;
    collectives.push_back({&step, CommunicatedBytes(step, dtype), op.origin});
  }
  return collectives;
}

}  // namespace regatta
