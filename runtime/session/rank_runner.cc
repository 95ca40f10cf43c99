#include "runtime/session/rank_runner.h"

#include <utility>

#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/partition/workload.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "runtime/transfer/transfer.h"

namespace regatta {
namespace {

Tensor ShardOf(const Tensor& whole, const Layout& layout, Coordinates device) {
  if (layout.is_replicated()) return whole;
  return Select(whole, ShardSelection(layout, device));
}

using Observer = std::function<void(ir::ValueId, const Tensor&)>;

Observer ByWholeValue(const RankProgram& program, Observer observer) {
  std::vector<ir::ValueId> whole(program.function.values.size(), ir::kNoValue);
  for (ir::ValueId id = 0; id < std::ssize(program.shards); ++id) {
    if (program.shards[id] != ir::kNoValue) whole[program.shards[id]] = id;
  }
  return [whole = std::move(whole), observer = std::move(observer)](
             ir::ValueId shard, const Tensor& tensor) {
    if (whole[shard] != ir::kNoValue) observer(whole[shard], tensor);
  };
}

}  // namespace

absl::StatusOr<RankRunner> RankRunner::Create(const ir::Function& function,
                                              const Plan& plan,
                                              const ParameterLoader& parameters,
                                              Device& device,
                                              ProgramOptions options) {
  Communicator& communicator = device.host_communicator();
  REGATTA_ASSIGN_OR_RETURN(const int64_t position,
                           plan.mesh.FindPosition(communicator.rank()));
  REGATTA_ASSIGN_OR_RETURN(RankProgram program,
                           Partition(function, plan, position));
  if (options.dump) options.dump("partition", program.function);
  if (options.observer) {
    options.observer = ByWholeValue(program, std::move(options.observer));
  }

  RankRunner runner;
  runner.communicator_ = &communicator;
  runner.mesh_ = plan.mesh;
  runner.device_ = plan.mesh.CoordinatesAt(position);
  for (const ir::Binding& input : function.inputs) {
    runner.input_layouts_.push_back(plan.LayoutOf(input.value));
  }
  runner.output_layouts_ = program.output_layouts;
  runner.flops_ = CountFlops(program.function);

  options.parameters = [&](int index) -> absl::StatusOr<Tensor> {
    REGATTA_ASSIGN_OR_RETURN(const Tensor whole, parameters(index));
    return ShardOf(whole, plan.LayoutOf(function.parameters[index].value),
                   runner.device_);
  };
  for (const ir::Binding& weight : function.parameters) {
    options.shards.push_back(
        LayoutToString(plan.LayoutOf(weight.value), plan.mesh));
  }
  options.is_whole_step = true;
  REGATTA_ASSIGN_OR_RETURN(
      runner.executable_,
      device.Compile(std::move(program), plan.mesh, options));
  return runner;
}

std::vector<Tensor> RankRunner::ShardInputs(
    absl::Span<const Tensor> inputs) const {
  std::vector<Tensor> shards;
  for (size_t i = 0; i < inputs.size(); ++i) {
    shards.push_back(ShardOf(inputs[i], input_layouts_[i], device_));
  }
  return shards;
}

absl::StatusOr<std::vector<Tensor>> RankRunner::GatherOutputs(
    absl::Span<const Tensor> shards) const {
  std::vector<Tensor> outputs(shards.begin(), shards.end());
  for (size_t i = 0; i < shards.size(); ++i) {
    if (output_layouts_[i].is_replicated()) continue;
    REGATTA_ASSIGN_OR_RETURN(
        outputs[i],
        GatherToRoot(shards[i], output_layouts_[i], mesh_, *communicator_));
  }
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> RankRunner::Run(
    absl::Span<const Tensor> inputs) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> shards,
                           executable_->Run(ShardInputs(inputs)));
  return GatherOutputs(shards);
}

}  // namespace regatta
