#include "tests/property/trial.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/partition/partition.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "ops/collective/in_process.h"
#include "ops/defs/example.h"
#include "ops/passes/evaluate.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/step/compare.h"

namespace regatta {
namespace {

constexpr double kTolerance = 1e-5;

Tensor Apply(std::string_view op, absl::Span<const Tensor> operands) {
  return ops::EvaluateOp(op, operands).value()[0];
}

// Part number `part` of `parts`, which reduce to `whole`. None is the identity,
// with which an op such as relu would pass for linear.
Tensor RandomPart(const Tensor& whole, Reduction reduction, int64_t part,
                  int64_t parts, uint64_t seed) {
  const auto noise = [&](int64_t index) {
    return ops::ExampleSource(seed * 64 + index).Data(whole.type());
  };
  if (reduction == Reduction::kSum && whole.dtype() != DataType::kBool) {
    if (part > 0) return noise(part);
    Tensor rest = whole;
    for (int64_t other = 1; other < parts; ++other) {
      rest = Apply("sub", {rest, noise(other)});
    }
    return rest;
  }
  // Each element's extreme lies in a part of its own.
  ops::ExampleSource holders(seed);
  Tensor holds({DataType::kBool, whole.shape()});
  std::generate_n(holds.data<bool>(), holds.num_elements(),
                  [&] { return holders.Int(0, parts - 1) == part; });
  const Tensor beaten =
      Apply(reduction == Reduction::kMin ? "max" : "min", {whole, noise(part)});
  return Apply("select", {holds, whole, beaten});
}

Tensor Deal(const Tensor& whole, const Layout& layout, Coordinates device,
            uint64_t seed) {
  const Selection selection = ShardSelection(layout, device);
  if (!layout.is_partial()) return Select(whole, selection);
  int64_t part = 0;
  for (const AxisPart& axis : layout.partial()) {
    part = part * axis.size + axis.CoordinateOf(device);
  }
  return Select(RandomPart(whole, layout.reduction(), part,
                           DeviceCount(layout.partial()), seed),
                selection);
}

absl::StatusOr<std::vector<Tensor>> RunProgram(RankProgram program,
                                               const Trial& trial,
                                               absl::Span<const Tensor> shards,
                                               Communicator& world,
                                               Device* gpu) {
  const ProcessMesh& mesh = trial.plan.mesh;
  if (gpu == nullptr) {
    const auto cpu = NewCpuDevice(world, {.fuse = trial.fuse});
    REGATTA_ASSIGN_OR_RETURN(const auto executable,
                             cpu->Compile(std::move(program), mesh, {}));
    return executable->Run(shards);
  }
  REGATTA_ASSIGN_OR_RETURN(
      const auto executable,
      gpu->Compile(std::move(program), mesh, {.is_whole_step = true}));
  // Other inputs, so that nothing that this run leaves can pass for a result.
  std::vector<Tensor> zeros;
  for (const Tensor& shard : shards)
    zeros.push_back(Tensor::Full(shard.type(), 0));
  REGATTA_RETURN_IF_ERROR(executable->Run(zeros).status());
  return executable->Run(shards);
}

}  // namespace

absl::Status RunTrial(const Trial& trial, Communicator& world, Device* gpu) {
  const Plan& plan = trial.plan;
  const Ints device = plan.mesh.CoordinatesAt(world.rank());
  REGATTA_ASSIGN_OR_RETURN(RankProgram program,
                           Partition(trial.function, plan, world.rank()));
  const std::vector<Layout> output_layouts = program.output_layouts;
  std::vector<Tensor> shards;
  for (size_t i = 0; i < trial.inputs.size(); ++i) {
    shards.push_back(Deal(trial.inputs[i],
                          plan.LayoutOf(trial.function.inputs[i].value), device,
                          i + 1));
  }
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<Tensor> outputs,
      RunProgram(std::move(program), trial, shards, world, gpu));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& whole = trial.expected[i];
    Difference difference = Compare(
        outputs[i], Select(whole, ShardSelection(output_layouts[i], device)));
    // Data is of the order of 1, so sums that cancel still round at that scale.
    difference.largest_value =
        std::max(Compare(whole, whole).largest_value, 1.0);
    if (difference.Exceeds(kTolerance)) {
      return absl::DataLossError(absl::StrCat(
          trial.function.outputs[i].name, " on mesh ", plan.mesh.ToString(),
          " is off by ", difference.max_abs_error));
    }
  }
  return absl::OkStatus();
}

absl::Status RunTrialInProcess(const Trial& trial) {
  return RunInProcess(
      static_cast<int>(trial.plan.mesh.size()),
      [&](Communicator& world) { return RunTrial(trial, world); });
}

}  // namespace regatta
