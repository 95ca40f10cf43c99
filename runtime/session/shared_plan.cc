#include "runtime/session/shared_plan.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "auto_parallel/cost/report.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/plan_file/store.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/search/search.h"
#include "auto_parallel/search/shortfall.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

bool HasSizesOf(const PlanFile& stored, const ir::Function& function) {
  return std::ranges::all_of(function.inputs, [&](const ir::Binding& input) {
    const auto shape = stored.input_shapes.find(input.name);
    return shape == stored.input_shapes.end() ||
           shape->second == function.TypeOf(input.value).shape;
  });
}

ir::Module ModuleOf(const ir::Function& function) {
  return {function, {}, static_cast<int>(function.outputs.size())};
}

absl::StatusOr<Plan> Search(const SegmentToPlan& segment, bool must_fit,
                            const ProcessMesh& mesh,
                            const SearchOptions& options) {
  const ir::Module module = ModuleOf(segment.function);
  const ir::Function& function = module.function;
  StepRequest request{.mesh = mesh, .stage_axis = "", .microbatches = 1};
  for (const auto* names : {&function.inputs, &function.parameters,
                            &function.outputs, &function.activations}) {
    for (const auto& [name, value] : *names) {
      const auto pin =
          std::ranges::find(segment.pinned, value, &PinnedValue::value);
      if (name.empty() || pin == segment.pinned.end()) continue;
      request.pins.push_back({name, LayoutToString(pin->layout, mesh)});
    }
  }
  REGATTA_ASSIGN_OR_RETURN(SearchResult result,
                           SearchPlan(module, request, options));
  if (must_fit && !result.summary.fits) {
    return absl::ResourceExhaustedError(
        DiagnoseShortfall(module, request, options, result.summary).ToString());
  }
  return std::move(result.plan.forward);
}

absl::StatusOr<Plan> Complete(const SegmentToPlan& segment,
                              const PlanSource& source, const ProcessMesh& mesh,
                              const SearchOptions& options,
                              absl::Span<const Pin> pins) {
  if (source.stored && source.stored->training) {
    return absl::InvalidArgumentError("the plan is for training");
  }
  if (source.stored && HasSizesOf(*source.stored, segment.function)) {
    return RestoreInference(segment.function, *source.stored, pins,
                            segment.other_segments);
  }
  if (!mesh.empty()) {
    return Propagate(segment.function, mesh, segment.pinned);
  }
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh line,
                           ProcessMesh::Create({options.cluster.devices}));
  return Propagate(segment.function, line, segment.pinned);
}

}  // namespace

absl::StatusOr<Plan> ChoosePlan(const SegmentToPlan& segment,
                                const PlanSource& source,
                                const ProcessMesh& mesh,
                                const SearchOptions& options,
                                absl::Span<const Pin> pins) {
  const bool has_choice = mesh.empty() || mesh.size() > 1;
  if (source.Searches() && segment.other_segments.empty() &&
      (has_choice || source.StatesLimit())) {
    return Search(segment, source.StatesLimit(), mesh, options);
  }
  REGATTA_ASSIGN_OR_RETURN(Plan plan,
                           Complete(segment, source, mesh, options, pins));
  if (source.StatesLimit()) {
    REGATTA_ASSIGN_OR_RETURN(
        const CostReport report,
        ReportStep(SingleStagePlan(ModuleOf(segment.function), plan),
                   options.cluster, options.cost));
    REGATTA_RETURN_IF_ERROR(
        CheckFits(report.peak_bytes_per_device, MemoryLimitOf(options)));
  }
  return plan;
}

absl::StatusOr<SharedPlan> SharedPlan::Of(const SegmentToPlan& segment,
                                          const Plan& plan) {
  SharedPlan shared;
  REGATTA_ASSIGN_OR_RETURN(shared.first,
                           StoreInference(segment.function, plan, {}));
  for (const auto& [name, value] : segment.function.parameters) {
    shared.weights.emplace(name,
                           LayoutToString(plan.LayoutOf(value), plan.mesh));
  }
  return shared;
}

absl::StatusOr<Plan> SharedPlan::For(const SegmentToPlan& segment) const {
  const ir::Function& function = segment.function;
  if (HasSizesOf(first, function)) return RestoreInference(function, first);
  std::vector<PinnedValue> held;
  for (const auto& [name, value] : function.parameters) {
    const auto text = weights.find(name);
    if (text == weights.end()) continue;
    REGATTA_ASSIGN_OR_RETURN(
        Layout layout,
        ParseLayout(text->second, function.TypeOf(value).shape, first.mesh));
    held.push_back({value, std::move(layout)});
  }
  std::vector<PinnedValue> pins = held;
  pins.insert(pins.end(), segment.pinned.begin(), segment.pinned.end());
  Plan plan = Propagate(function, first.mesh, pins);
  // Propagation may have moved a pin to an inner factor.
  for (const PinnedValue& weight : held) {
    plan.value_layouts[weight.value] = plan.layouts.Add(weight.layout);
  }
  return plan;
}

}  // namespace regatta
