#include "auto_parallel/planner/later_plan.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/plan_file/stored_ops.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/layers.h"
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

}  // namespace

absl::StatusOr<StepPlan> FollowFirstPlan(
    const StepPlan& first, ImportedSegment& imported,
    const PlanOptions& options, absl::Span<const Layout> input_layouts) {
  ir::Module& module = imported.segment.module;
  StepRequest request{
      .mesh = first.mesh,
      .interleave = first.interleave,
      .microbatches = MicrobatchesFor(module.function, first.batches.count),
      .allow_batch_statistics = options.AllowsBatchStatistics(),
      .zero = first.zero};
  if (first.stage_axis >= 0) {
    request.stage_axis = first.mesh.dim_names()[first.stage_axis];
  }
  const auto propagate = [&](const ir::Function& function,
                             int stage_axis) -> absl::StatusOr<Plan> {
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<PinnedValue> given,
        ResolveStagePins(imported.request.pins, function, first.mesh,
                         stage_axis, imported.other_segments));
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
  };
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           OutlineStep(std::move(module), request, propagate));
  REGATTA_RETURN_IF_ERROR(first.chunks() > 1 || plan.module().trains()
                              ? CopyChunksAndRecomputed(first, plan)
                              : CutIntoChunks(plan));
  return plan;
}

}  // namespace regatta
