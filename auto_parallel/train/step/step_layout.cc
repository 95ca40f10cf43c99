#include "auto_parallel/train/step/step_layout.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/train/step/mirror_plan.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

using WeightIndex = absl::flat_hash_map<std::string_view, int>;

// `weight`'s split, still partial where `gradient` is and can stay so.
Layout KeepPartial(const Layout& weight, const Layout& gradient) {
  Axes partial;
  for (const AxisPart& part : gradient.partial()) {
    if (!Overlap(part, weight.SplitAxes())) partial.push_back(part);
  }
  return Layout(weight.dims(), std::move(partial));
}

void AddReach(ops::Reach reach, Weight& weight, StepLayout& layout) {
  weight.is_always_reached |= reach == ops::kAlwaysReached;
  if (!ops::IsConditional(reach)) return;
  const auto known = std::ranges::find(layout.conditions, reach);
  weight.conditions.push_back(
      static_cast<int>(known - layout.conditions.begin()));
  if (known == layout.conditions.end()) layout.conditions.push_back(reach);
}

WeightIndex AddWeights(const TrainingPlan& plan, StepLayout& layout) {
  const ir::Function& source = plan.batches.graph.function;
  WeightIndex index;
  for (const ir::Binding& parameter : source.parameters) {
    index[parameter.name] = static_cast<int>(layout.weights.size());
    const Layout& read = plan.forward.LayoutOf(parameter.value);
    const Layout split = ZeroLayout(read, plan.forward.mesh);
    layout.weights.push_back({.name = parameter.name,
                              .type = source.TypeOf(parameter.value),
                              .held = plan.zero == 3 ? split : read,
                              .updated = plan.zero >= 1 ? split : read});
  }
  for (size_t i = 1; i < source.outputs.size(); ++i) {
    if (source.outputs[i].name.empty()) continue;
    const int statistic = index.at(source.outputs[i].name);
    Weight& weight = layout.weights[statistic];
    weight.role = Weight::Role::kStatistic;
    weight.held = plan.forward.LayoutOf(source.parameters[statistic].value);
  }

  const UnrolledStep& step = layout.step;
  const bool reduces_once = plan.zero < 2 && plan.batches.count > 1;
  for (size_t i = 0; i < step.function.parameters.size(); ++i) {
    const ir::Binding& parameter = step.function.parameters[i];
    const int number = index.at(parameter.name);
    Weight& weight = layout.weights[number];
    layout.plan.value_layouts[parameter.value] =
        layout.plan.layouts.Add(weight.held);
    const int stage = step.parameter_chunks[i] % plan.stages();
    const auto place = std::ranges::lower_bound(weight.stages, stage);
    if (place == weight.stages.end() || *place != stage) {
      weight.stages.insert(place, stage);
    }
    const ir::ValueId gradient = step.parameter_gradients[i];
    if (gradient == ir::kNoValue) continue;
    const Layout& given = layout.plan.LayoutOf(gradient);
    weight.role = Weight::Role::kTrained;
    AddReach(step.parameter_reaches[i], weight, layout);
    weight.gradients.push_back(static_cast<int>(layout.gradients.size()));
    layout.gradients.push_back({number, step.parameter_chunks[i], gradient,
                                reduces_once && given.is_partial()
                                    ? KeepPartial(weight.held, given)
                                    : weight.updated});
  }
  return index;
}

class TaskCutter {
 public:
  TaskCutter(const WeightIndex& weights, StepLayout& layout)
      : layout_(layout),
        step_(layout.step),
        weights_(weights),
        producers_(step_.function.Producers()),
        sources_(step_.function.values.size()) {
    for (int i = 0; i < std::ssize(step_.function.inputs); ++i) {
      sources_[step_.function.inputs[i].value] = {Port::Kind::kInput, i};
    }
    for (const ir::Binding& parameter : step_.function.parameters) {
      sources_[parameter.value] = {Port::Kind::kWeight,
                                   weights.at(parameter.name)};
    }
  }

  void Run() {
    for (int op = 0; op < std::ssize(step_.ops); ++op) {
      const ir::Op& reader = step_.function.ops[op];
      if (reader.type == "constant") continue;
      for (const ir::ValueId input : reader.inputs) Read(TaskOf(op), input);
      layout_.tasks[TaskOf(op)].ops.push_back(op);
    }
    for (int i = 0; i < std::ssize(step_.function.outputs); ++i) {
      const ir::Binding& output = step_.function.outputs[i];
      Write(TaskOf(step_.output_chunks[i], false), output.value,
            i == 0 || output.name.empty()
                ? Port{Port::Kind::kResult, i}
                : Port{Port::Kind::kWeight, weights_.at(output.name)});
    }
    for (int i = 0; i < std::ssize(layout_.gradients); ++i) {
      const WeightGradient& gradient = layout_.gradients[i];
      Write(TaskIndex(gradient.chunk, true), gradient.value,
            {Port::Kind::kGradient, i});
    }
    for (int i = 0; i < std::ssize(layout_.conditions); ++i) {
      const ir::ValueId value = layout_.conditions[i];
      Write(TaskOf(producers_[value]), value, {Port::Kind::kCondition, i});
    }
  }

 private:
  int TaskOf(int chunk, bool backward) const {
    return TaskIndex(chunk, backward || layout_.tasks.size() == 2);
  }
  int TaskOf(int op) const {
    return TaskOf(step_.ops[op].chunk, step_.ops[op].backward);
  }

  void Read(int task, ir::ValueId value) {
    const int producer = producers_[value];
    const bool is_constant =
        producer >= 0 && step_.function.ops[producer].type == "constant";
    if (producer >= 0 && !is_constant && TaskOf(producer) == task) return;
    if (!read_.insert({task, value}).second) return;
    Task& reader = layout_.tasks[task];
    if (is_constant) {
      reader.ops.push_back(producer);
      return;
    }
    const Port port = sources_[value].value_or(Port{Port::Kind::kValue, value});
    reader.inputs.push_back(port);
    reader.input_values.push_back(value);
    if (producer >= 0 && given_.insert(value).second) {
      Write(TaskOf(producer), value, port);
    }
  }

  void Write(int task, ir::ValueId value, Port port) {
    Read(task, value);
    layout_.tasks[task].outputs.push_back(port);
    layout_.tasks[task].output_values.push_back(value);
  }

  StepLayout& layout_;
  const UnrolledStep& step_;
  const WeightIndex& weights_;
  const std::vector<int> producers_;
  std::vector<std::optional<Port>> sources_;
  absl::flat_hash_set<std::pair<int, ir::ValueId>> read_;
  absl::flat_hash_set<ir::ValueId> given_;
};

// A running statistic changes in place, so no other task could read the value
// that the function means.
absl::Status CheckStatistics(const StepLayout& layout) {
  std::vector<int> readers(layout.weights.size());
  for (const Task& task : layout.tasks) {
    for (const Port& port : task.inputs) {
      if (port.kind != Port::Kind::kWeight) continue;
      const Weight& weight = layout.weights[port.index];
      if (weight.role == Weight::Role::kStatistic &&
          ++readers[port.index] > 1) {
        return absl::UnimplementedError(absl::StrCat(
            "the running statistic '", weight.name,
            "' is also read by a gradient or in another pipeline chunk"));
      }
    }
  }
  return absl::OkStatus();
}

// A task would otherwise read whatever lies in the weight's place.
absl::Status CheckWeightsAreAtHand(const StepLayout& layout, int stages) {
  for (int task = 0; task < std::ssize(layout.tasks); ++task) {
    for (const Port& port : layout.tasks[task].inputs) {
      if (port.kind != Port::Kind::kWeight) continue;
      const Weight& weight = layout.weights[port.index];
      if (!std::ranges::binary_search(weight.stages, task / 2 % stages)) {
        return absl::InternalError(absl::StrCat("a stage reads '", weight.name,
                                                "', which it does not hold"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StepLayout> LayOutStep(const TrainingPlan& plan) {
  REGATTA_ASSIGN_OR_RETURN(UnrolledStep step, UnrollStep(plan));
  Plan mirrored = MirrorPlan(plan, step);
  StepLayout layout{std::move(step), std::move(mirrored)};
  const WeightIndex weights = AddWeights(plan, layout);
  layout.tasks.resize(TaskIndex(plan.chunks(), false));
  TaskCutter(weights, layout).Run();
  REGATTA_RETURN_IF_ERROR(CheckStatistics(layout));
  REGATTA_RETURN_IF_ERROR(CheckWeightsAreAtHand(layout, plan.stages()));
  return layout;
}

}  // namespace regatta
