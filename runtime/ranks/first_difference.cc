#include "runtime/ranks/first_difference.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/reshard/planner.h"
#include "framework/base/status_macros.h"
#include "ops/collective/in_process.h"
#include "ops/defs/queries.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/step/compare.h"
#include "runtime/transfer/transfer.h"

namespace regatta {
namespace {

struct Record {
  std::vector<std::optional<Tensor>> values;  // Shards of what ops compute.
  std::vector<Tensor> results;
};

absl::StatusOr<Record> RunOpByOp(const DifferenceCall& call,
                                 const StepPlan& plan,
                                 const WeightLoader& weights, Device& device) {
  const std::vector<int> producers = plan.module().function.Producers();
  Record record;
  record.values.resize(producers.size());
  const auto observe = [&](ir::ValueId id, const Tensor& value) {
    if (producers[id] >= 0) record.values[id] = value.Clone();
  };
  ResidentState state(device);
  REGATTA_ASSIGN_OR_RETURN(
      const std::unique_ptr<RankStep> step,
      RankStep::Create(plan, state, {.weights = weights, .observer = observe}));
  REGATTA_ASSIGN_OR_RETURN(const StepResult result,
                           step->Run(call.inputs, call.step));
  if (plan.mesh.size() > 1) return record;
  REGATTA_ASSIGN_OR_RETURN(record.results, step->GatherResults(result));
  for (Tensor& tensor : record.results) tensor = tensor.Clone();
  return record;
}

absl::StatusOr<Record> RunWhole(const DifferenceCall& call,

                                const WeightLoader& weights, int threads) {
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh one_rank,
                           ProcessMesh::Create({1}));
  const ir::Module& module = call.plan->module();
  StepPlan plan = SingleStagePlan(module, Plan(module.function, one_rank));
  plan.batches = call.plan->batches;
  const std::unique_ptr<Communicator> solo = MakeSoloCommunicator();
  return RunOpByOp(call, plan, weights,
                   *NewCpuDevice(*solo, {.threads = threads}));
}

// The whole value on rank 0. Only the ranks of `stage` have a shard.
absl::StatusOr<Tensor> Assemble(std::optional<Tensor> shard, DataType dtype,
                                const Layout& layout, const ProcessMesh& stage,
                                Communicator& world) {
  const Layout reduced = layout.WithoutPartial();
  if (!stage.FindPosition(world.rank()).ok()) {
    return GatherToRoot(Tensor({dtype, {0}}), reduced, stage, world);
  }
  REGATTA_ASSIGN_OR_RETURN(const std::vector<ReshardStep> steps,
                           PlanReshard(layout, reduced, stage));
  for (const ReshardStep& step : steps) {
    REGATTA_ASSIGN_OR_RETURN(Transfer transfer,
                             Transfer::Create(step, dtype, stage, world));
    REGATTA_ASSIGN_OR_RETURN(shard, transfer.Run(*shard));
  }
  return GatherToRoot(*shard, reduced, stage, world);
}

}  // namespace

absl::StatusOr<DifferenceCall::Response> FindFirstDifference(
    const DifferenceCall& call, const WeightLoader& weights, Device& device,
    int threads) {
  const StepPlan& plan = *call.plan;
  const ir::Function& function = plan.module().function;
  Communicator& world = device.host_communicator();
  REGATTA_ASSIGN_OR_RETURN(Record split,
                           RunOpByOp(call, plan, weights, device));
  Record whole;
  if (world.rank() == 0) {
    REGATTA_ASSIGN_OR_RETURN(whole, RunWhole(call, weights, threads));
  }

  DifferenceCall::Response response{.results = std::move(whole.results)};
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Op& op = function.ops[index];
    if (ops::ConstantValue(op) != nullptr) continue;
    const ProcessMesh stage = StageMesh(plan.mesh, plan.stage_axis,
                                        plan.op_chunks[index] % plan.stages());
    for (const ir::ValueId value : op.outputs) {
      // A stage leaves out the ops that only other stages need, and repeat.
      bool is_seen =
          split.values[value] || !stage.FindPosition(world.rank()).ok();
      if (world.rank() == 0) is_seen = is_seen && whole.values[value];
      REGATTA_RETURN_IF_ERROR(world
                                  .AllReduce(&is_seen, &is_seen, 1,
                                             DataType::kBool, Reduction::kMin)
                                  .Wait());
      if (!is_seen) continue;
      const Layout& layout = plan.forward.LayoutOf(value);
      REGATTA_ASSIGN_OR_RETURN(
          const Tensor actual,
          Assemble(std::move(split.values[value]), function.TypeOf(value).dtype,
                   layout, stage, world));
      if (world.rank() != 0 || !response.first.empty()) continue;
      const Difference difference = Compare(actual, *whole.values[value]);
      if (!difference.Exceeds(call.tolerance)) continue;
      response.first = absl::StrFormat(
          "%s, whose %s in layout %s is off by %.3g in values up to %.3g",
          DescribeOp(op), op.type, LayoutToString(layout, stage),
          difference.max_abs_error, difference.largest_value);
    }
  }
  return response;
}

}  // namespace regatta
