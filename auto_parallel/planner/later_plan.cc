#include "auto_parallel/planner/later_plan.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/plan_file/stored_ops.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/layers.h"
#include "auto_parallel/step/own_values.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

std::vector<PinnedValue> WeightsAsIn(const StepPlan& first,
                                     const ir::Function& function) {
  absl::flat_hash_map<std::string_view, const Layout*> layouts;
  for (const auto& [name, value] : first.module().function.parameters) {
    layouts.emplace(name, &first.forward.LayoutOf(value));
  }
  std::vector<PinnedValue> weights;
  for (const auto& [name, value] : function.parameters) {
    if (const auto found = layouts.find(name); found != layouts.end()) {
      weights.push_back({value, *found->second});
    }
  }
  return weights;
}

// Ops go by their names. Other sizes may fold some away, so a chunk ends with
// the last of its ops that is left.
absl::Status CopyChunksAndRecomputed(const StepPlan& first, StepPlan& plan) {
  const ir::Function& function = plan.module().function;
  absl::flat_hash_map<std::string, size_t> indices;
  size_t index = 0;
  for (std::string& name : OpNames(function))
    indices[std::move(name)] = index++;
  std::vector<size_t> ends(first.chunks());
  const std::vector<std::string> names = OpNames(first.module().function);
  for (size_t op = 0; op < names.size(); ++op) {
    const auto found = indices.find(names[op]);
    if (found == indices.end()) continue;
    plan.recomputed[found->second] = first.recomputed[op];
    ends[first.op_chunks[op]] = found->second + 1;
  }
  ends.back() = function.ops.size();
  if (ends[0] == 0 ||
      std::ranges::adjacent_find(ends, std::greater_equal()) != ends.end()) {
    return absl::InvalidArgumentError(
        "for these input sizes, the model cannot be cut into the stages that "
        "were planned for the first");
  }
  plan.op_chunks = ChunksFromEnds(ends);
  return absl::OkStatus();
}

// Calls `visit(op, weight)` for each weight that an op which gives an
// activation reads, directly or through values that are no activations.
void ForEachWeightRead(
    const ir::Function& function,
    absl::FunctionRef<void(size_t, std::string_view)> visit) {
  const std::vector<bool> is_activation = FindActivations(function);
  std::vector<std::set<std::string_view>> weights(function.values.size());
  for (const auto& [name, value] : function.parameters) weights[value] = {name};
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Op& op = function.ops[index];
    std::set<std::string_view> read;
    for (const ir::ValueId input : op.inputs) {
      read.insert(weights[input].begin(), weights[input].end());
    }
    if (is_activation[op.outputs[0]]) {
      for (const std::string_view name : read) visit(index, name);
    } else {
      for (const ir::ValueId output : op.outputs) weights[output] = read;
    }
  }
}

// For ops that may have other names than the first plan's. A chunk ends before
// the first op that reads a weight which its stage lacks.
void CutAtWeights(const StepPlan& first, StepPlan& plan) {
  absl::flat_hash_map<std::string_view, std::set<int>> stages;
  ForEachWeightRead(
      first.module().function, [&](size_t op, std::string_view weight) {
        stages[weight].insert(first.op_chunks[op] % first.stages());
      });
  const ir::Function& function = plan.module().function;
  std::vector<size_t> ends;
  ForEachWeightRead(function, [&](size_t op, std::string_view weight) {
    const auto held = stages.find(weight);
    while (
        held != stages.end() && std::ssize(ends) + 1 < plan.chunks() &&
        !held->second.contains(static_cast<int>(ends.size()) % plan.stages())) {
      ends.push_back(op);
    }
  });
  ends.resize(plan.chunks(), function.ops.size());
  plan.op_chunks = ChunksFromEnds(ends);
}

// Precision follows from the ops that read a weight, but the ranks hold it in
// one dtype.
void ReadWeightsAsHeld(const StepPlan& first, ir::Function& function) {
  absl::flat_hash_map<std::string_view, DataType> dtypes;
  const ir::Function& planned = first.module().function;
  for (const auto& [name, value] : planned.parameters) {
    dtypes.emplace(name, planned.TypeOf(value).dtype);
  }
  std::vector<ir::Op> casts;
  for (auto& [name, value] : function.parameters) {
    const TensorType read = function.TypeOf(value);
    const auto held = dtypes.find(name);
    if (held == dtypes.end() || held->second == read.dtype) continue;
    const ir::ValueId source = function.AddValue({held->second, read.shape});
    casts.push_back({"cast", {source}, {value}, {{"dtype", read.dtype}}});
    value = source;
  }
  function.ops.insert(function.ops.begin(), casts.begin(), casts.end());
}

std::vector<PinnedValue> InputsAsIn(const StepPlan& first,
                                    const ir::Function& function) {
  std::vector<PinnedValue> inputs;
  const std::vector<ir::Binding>& planned = first.module().function.inputs;
  for (const auto& [name, value] : function.inputs) {
    const auto found = std::ranges::find(planned, name, &ir::Binding::name);
    if (name.empty() || found == planned.end()) continue;
    const ProcessMesh& mesh = first.forward.mesh;
    absl::StatusOr<Layout> layout =
        ParseLayout(LayoutToString(first.forward.LayoutOf(found->value), mesh),
                    function.TypeOf(value).shape, mesh);
    if (layout.ok()) inputs.push_back({value, *std::move(layout)});
  }
  return inputs;
}

// Under a memory limit, a batch that the planned count does not divide gets
// microbatches that are no larger, unless that would change batch norm's.
int64_t MicrobatchesToTrain(const StepPlan& first, const ir::Function& function,
                            const PlanOptions& options) {
  int64_t count = MicrobatchesFor(function, first.batches.count);
  if (!options.StatesLimit() || count == first.batches.count ||
      !RunningStatistics(first.batches).empty()) {
    return count;
  }
  const int64_t rows = BatchOf(function);
  const int64_t most = BatchOf(first.batches.prologue) / first.batches.count;
  while (rows % count != 0 || rows / count > most) ++count;
  return count;
}

// The fewest, below the planned count, that give no rank more tokens at once
// than the first plan does. A pipeline needs all of its own to stay full.
std::optional<int64_t> FewerMicrobatches(const StepPlan& first,
                                         const ir::Function& function) {
  if (first.stages() > 1) return std::nullopt;
  const ir::Function& prologue = first.batches.prologue;
  const Shape& planned = prologue.TypeOf(prologue.inputs[0].value).shape;
  const Shape& tokens = function.TypeOf(function.inputs[0].value).shape;
  const int64_t planned_rows = planned[0] / first.batches.count;
  for (int64_t count = 1; count < first.batches.count; ++count) {
    const int64_t rows = tokens[0] / count;
    if (tokens[0] % count == 0 &&
        (rows == planned_rows || rows % first.mesh.size() == 0) &&
        rows * tokens[1] <= planned_rows * planned[1]) {
      return count;
    }
  }
  return std::nullopt;
}

StepRequest RequestAsIn(const StepPlan& first, int64_t microbatches,
                        const PlanOptions& options) {
  StepRequest request{.mesh = first.mesh,
                      .interleave = first.interleave,
                      .microbatches = microbatches,
                      .allow_batch_statistics = options.AllowsBatchStatistics(),
                      .zero = first.zero};
  if (first.stage_axis >= 0) {
    request.stage_axis = first.mesh.dim_names()[first.stage_axis];
  }
  return request;
}

Plan PropagateAroundWeights(const StepPlan& first, const ir::Function& function,
                            absl::Span<const PinnedValue> given,
                            absl::Span<const Layout> input_layouts,
                            const PlanOptions& options) {
  const std::vector<PinnedValue> weights = WeightsAsIn(first, function);
  std::vector<PinnedValue> pins = weights;
  pins.insert(pins.end(), given.begin(), given.end());
  Plan plan = Propagate(
      function, first.forward.mesh, pins, input_layouts,
      options.file ? ConflictsOf(*options.file) : Conflicts::kLeastTraffic);
  // Propagation may have moved a pin to an inner factor.
  for (const auto& [value, layout] : weights) {
    plan.value_layouts[value] = plan.layouts.Add(layout);
  }
  return plan;
}

}  // namespace

absl::StatusOr<StepPlan> FollowFirstPlan(
    const StepPlan& first, ImportedSegment& imported,
    const PlanOptions& options, absl::Span<const Layout> input_layouts) {
  ir::Module& module = imported.segment.module;
  const StepRequest request = RequestAsIn(
      first, MicrobatchesFor(module.function, first.batches.count), options);
  const auto propagate = [&](const ir::Function& function,
                             int stage_axis) -> absl::StatusOr<Plan> {
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<PinnedValue> given,
        ResolveStagePins(imported.request.pins, function, first.mesh,
                         stage_axis, imported.other_segments));
    return PropagateAroundWeights(first, function, given, input_layouts,
                                  options);
  };
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           OutlineStep(std::move(module), request, propagate));
  REGATTA_RETURN_IF_ERROR(first.chunks() > 1
                              ? CopyChunksAndRecomputed(first, plan)
                              : CutIntoChunks(plan));
  return plan;
}

absl::StatusOr<StepPlan> FollowTrainingPlan(const StepPlan& first,
                                            ir::Module module,
                                            const PlanOptions& options,
                                            bool is_same_program,
                                            bool follows_tokens) {
  ReadWeightsAsHeld(first, module.function);
  std::optional<int64_t> count;
  if (follows_tokens) count = FewerMicrobatches(first, module.function);
  if (!count) count = MicrobatchesToTrain(first, module.function, options);
  const StepRequest request = RequestAsIn(first, *count, options);
  const auto follow = [&](const ir::Function& function,
                          int) -> absl::StatusOr<Plan> {
    Plan plan = PropagateAroundWeights(
        first, function, InputsAsIn(first, function), {}, options);
    if (!is_same_program || first.forward.mesh.size() == 1) return plan;
    REGATTA_RETURN_IF_ERROR(
        ApplyOps(function, DescribeOps(first.module().function, first.forward),
                 Mismatch::kSkip, plan)
            .status());
    return plan;
  };
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           OutlineStep(std::move(module), request, follow));
  if (plan.module().trains()) {
    REGATTA_RETURN_IF_ERROR(CopyChunksAndRecomputed(first, plan));
  } else {
    CutAtWeights(first, plan);
  }
  return plan;
}

}  // namespace regatta
