#include "auto_parallel/train/step/task_program.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/train/step/gradient_mover.h"
#include "auto_parallel/train/step/shard_writer.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

Layout OutputLayout(const StepLayout& layout, Port port, ir::ValueId value) {
  const Layout& held = layout.plan.LayoutOf(value);
  if (port.kind == Port::Kind::kWeight) return layout.weights[port.index].held;
  return port.kind == Port::Kind::kResult ? Layout::Replicated(held.shape())
                                          : held;
}

// Values keep their numbers, so the step's layouts hold for the task.
absl::StatusOr<RankProgram> PartitionTask(const StepLayout& layout,
                                          const Task& task, int64_t position) {
  ir::Function function;
  function.values = layout.step.function.values;
  Plan plan = layout.plan;
  plan.op_splits.clear();
  plan.regions.clear();
  size_t forward_ops = 0;
  for (const int op : task.ops) {
    if (!layout.step.ops[op].backward &&
        layout.step.function.ops[op].type != "constant") {
      forward_ops = function.ops.size() + 1;
    }
    if (layout.plan.regions.contains(op)) {
      plan.regions[function.ops.size()] = layout.plan.regions.at(op);
    }
    function.ops.push_back(layout.step.function.ops[op]);
    plan.op_splits.push_back(layout.plan.op_splits[op]);
  }
  for (const ir::ValueId value : task.input_values) {
    function.inputs.push_back({"", value});
  }
  for (size_t i = 0; i < task.outputs.size(); ++i) {
    const ir::ValueId value = task.output_values[i];
    function.outputs.push_back({"", value});
    plan.output_layouts.push_back(
        plan.layouts.Add(OutputLayout(layout, task.outputs[i], value)));
  }
  return Partition(function, plan, position, forward_ops);
}

// Sums and reduces each gradient right after the op that gives it.
class GradientFinisher {
 public:
  GradientFinisher(const StepLayout& layout, const Task& task,
                   TaskVariant variant, int64_t position, int64_t bucket_bytes,
                   RankProgram& program)
      : layout_(layout),
        task_(task),
        variant_(variant),
        function_(program.function),
        writer_(program, layout.plan.mesh, position),
        mover_(writer_, bucket_bytes),
        sums_(task.outputs.size(), ir::kNoValue) {}

  absl::Status Run() {
    const std::vector<int> producers = function_.Producers();
    absl::flat_hash_map<int, std::vector<size_t>> outputs_of_op;
    for (size_t i = 0; i < task_.outputs.size(); ++i) {
      if (task_.outputs[i].kind != Port::Kind::kGradient) continue;
      outputs_of_op[producers[function_.outputs[i].value]].push_back(i);
      if (!variant_.adds) continue;
      const WeightGradient& gradient =
          layout_.gradients[task_.outputs[i].index];
      sums_[i] = writer_.AddInput(
          layout_.weights[gradient.weight].master_dtype(), gradient.summed);
    }
    std::vector<ir::Op> ops = std::exchange(function_.ops, {});
    for (int op = -1; op < std::ssize(ops); ++op) {
      if (op >= 0) function_.ops.push_back(std::move(ops[op]));
      const auto outputs = outputs_of_op.find(op);
      if (outputs == outputs_of_op.end()) continue;
      for (const size_t i : outputs->second) REGATTA_RETURN_IF_ERROR(Finish(i));
    }
    return mover_.Finish();
  }

 private:
  absl::Status Finish(size_t output) {
    const WeightGradient& gradient =
        layout_.gradients[task_.outputs[output].index];
    const Weight& weight = layout_.weights[gradient.weight];
    const auto give = [this, output](ir::ValueId value) {
      function_.outputs[output].value = value;
      return absl::OkStatus();
    };
    const auto add = [this, output, give, &gradient, &weight](ir::ValueId sum) {
      writer_.SetOrigin("gradient", weight.name);
      if (variant_.adds) {
        sum = writer_.Emit("add", {sums_[output], sum}, {},
                           function_.TypeOf(sum));
      }
      return variant_.reduces
                 ? mover_.Move(sum, gradient.summed, weight.updated, give)
                 : give(sum);
    };
    writer_.SetOrigin("gradient", weight.name);
    return mover_.Move(
        writer_.Cast(function_.outputs[output].value, weight.master_dtype()),
        layout_.plan.LayoutOf(gradient.value), gradient.summed, add);
  }

  const StepLayout& layout_;
  const Task& task_;
  const TaskVariant variant_;
  ir::Function& function_;
  ShardWriter writer_;
  GradientMover mover_;
  std::vector<ir::ValueId> sums_;  // For each output that is a gradient.
};

}  // namespace

absl::StatusOr<RankProgram> TaskProgram(const StepLayout& layout, int task,
                                        TaskVariant variant, int64_t position,
                                        int64_t bucket_bytes) {
  REGATTA_ASSIGN_OR_RETURN(RankProgram program,
                           PartitionTask(layout, layout.tasks[task], position));
  REGATTA_RETURN_IF_ERROR(GradientFinisher(layout, layout.tasks[task], variant,
                                           position, bucket_bytes, program)
                              .Run());
  program.shards.clear();
  program.output_layouts.clear();
  return program;
}

}  // namespace regatta
