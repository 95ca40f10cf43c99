#include "runtime/session/first_difference.h"

#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/reshard/planner.h"
#include "framework/base/status_macros.h"
#include "ops/collective/in_process.h"
#include "ops/defs/queries.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/session/compare.h"
#include "runtime/session/rank_runner.h"
#include "runtime/transfer/transfer.h"

namespace regatta {
namespace {

// This rank's shard of each value that an op computes.
absl::StatusOr<std::vector<Tensor>> RecordValues(
    const ir::Function& function, const Plan& plan,
    const ParameterLoader& parameters, absl::Span<const Tensor> inputs,
    Device& device) {
  std::vector<Tensor> values(function.values.size());
  const std::vector<int> producers = function.Producers();
  const ProgramOptions options{
      .observer = [&](ir::ValueId id, const Tensor& value) {
        if (producers[id] >= 0) values[id] = value.Clone();
      }};
  REGATTA_ASSIGN_OR_RETURN(
      RankRunner runner,
      RankRunner::Create(function, plan, parameters, device, options));
  REGATTA_RETURN_IF_ERROR(
      runner.executable().Run(runner.ShardInputs(inputs)).status());
  return values;
}

absl::StatusOr<Tensor> Assemble(Tensor shard, const Layout& layout,
                                const ProcessMesh& mesh,
                                Communicator& communicator) {
  const Layout reduced = layout.WithoutPartial();
  REGATTA_ASSIGN_OR_RETURN(const std::vector<ReshardStep> steps,
                           PlanReshard(layout, reduced, mesh));
  for (const ReshardStep& step : steps) {
    REGATTA_ASSIGN_OR_RETURN(
        Transfer transfer,
        Transfer::Create(step, shard.dtype(), mesh, communicator));
    REGATTA_ASSIGN_OR_RETURN(shard, transfer.Run(shard));
  }
  return GatherToRoot(shard, reduced, mesh, communicator);
}

}  // namespace

absl::StatusOr<std::string> FindFirstDifference(
    const ir::Function& function, const Plan& plan,
    const ParameterLoader& parameters, absl::Span<const Tensor> inputs,
    double tolerance, Device& device, int threads) {
  Communicator& communicator = device.host_communicator();
  REGATTA_ASSIGN_OR_RETURN(
      std::vector<Tensor> shards,
      RecordValues(function, plan, parameters, inputs, device));
  std::vector<Tensor> expected;
  if (communicator.rank() == 0) {
    REGATTA_ASSIGN_OR_RETURN(ProcessMesh one_device, ProcessMesh::Create({1}));
    REGATTA_ASSIGN_OR_RETURN(
        expected,
        RecordValues(
            function, Plan(function, std::move(one_device)), parameters, inputs,
            *NewCpuDevice(*MakeSoloCommunicator(), {.threads = threads})));
  }

  std::string first;
  for (const ir::Op& op : function.ops) {
    if (ops::ConstantValue(op) != nullptr) continue;
    for (ir::ValueId value : op.outputs) {
      const Layout& layout = plan.LayoutOf(value);
      REGATTA_ASSIGN_OR_RETURN(
          const Tensor actual,
          Assemble(std::move(shards[value]), layout, plan.mesh, communicator));
      if (communicator.rank() != 0 || !first.empty()) continue;
      const Difference difference = Compare(actual, expected[value]);
      if (!difference.Exceeds(tolerance)) continue;
      first = absl::StrFormat(
          "%s, whose %s in layout %s is off by %.3g in values up to %.3g",
          DescribeOp(op), op.type, LayoutToString(layout, plan.mesh),
          difference.max_abs_error, difference.largest_value);
    }
  }
  return first;
}

}  // namespace regatta
