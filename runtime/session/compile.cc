#include "runtime/session/compile.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/propagate/propagate.h"
#include "framework/base/status_macros.h"
#include "ops/passes/precision.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

// Every rank needs the answers whole. Another output may have a pin that could
// not apply to the value itself, because an earlier segment made it.
void SetOutputLayouts(absl::Span<const PinnedValue> pins,
                      CompiledModel& compiled) {
  Plan& plan = compiled.plan;
  for (const ir::Binding& output : compiled.function.outputs) {
    const auto pin = std::ranges::find(pins, output.value, &PinnedValue::value);
    const Layout& held = plan.LayoutOf(output.value);
    Layout layout = held.WithoutPartial();
    if (plan.output_layouts.size() < compiled.next.num_answers) {
      layout = Layout::Replicated(held.shape());
    } else if (compiled.next.rest != nullptr) {
      compiled.next.layouts.push_back(layout);
    } else if (pin != pins.end() && plan.mesh.size() > 1) {
      layout = pin->layout.WithoutPartial();
    }
    plan.output_layouts.push_back(plan.layouts.Add(layout));
  }
}

// `previous` is null for the first segment.
absl::StatusOr<CompiledModel> CompileSegment(
    const Model& model, ops::Segment segment, const Handover* previous,
    const ProcessMesh& mesh, absl::Span<const Pin> pins,
    const Annotations& annotations, DataType precision,
    const ir::PassObserver& observer, const SegmentPlanner& planner) {
  ir::Function& function = segment.module.function;
  const bool is_staged = previous != nullptr || segment.rest != nullptr;
  const bool has_wishes =
      !pins.empty() || !annotations.tensors.empty() || !annotations.ops.empty();
  const std::vector<ir::Binding> other_segments =
      is_staged && (has_wishes || planner) ? NamesInAllStages(model)
                                           : std::vector<ir::Binding>();
  REGATTA_RETURN_IF_ERROR(
      ApplyScheduling(annotations, function, other_segments));
  if (observer) observer("import", function);
  REGATTA_RETURN_IF_ERROR(ops::Simplify(function, observer));
  if (precision != DataType::kFloat32) {
    REGATTA_RETURN_IF_ERROR(ops::LowerPrecision(function, {precision}));
    if (observer) observer("precision", function);
  }
  REGATTA_ASSIGN_OR_RETURN(std::vector<PinnedValue> pinned,
                           ResolvePins(pins, function, mesh, other_segments));
  REGATTA_ASSIGN_OR_RETURN(
      pinned, ResolveAnnotations(annotations, std::move(pinned), function, mesh,
                                 other_segments));
  const absl::Span<const Layout> input_layouts =
      previous != nullptr ? absl::MakeConstSpan(previous->layouts)
                          : absl::Span<const Layout>();
  REGATTA_ASSIGN_OR_RETURN(
      Plan plan, planner ? planner({function, pinned, other_segments})
                         : Propagate(function, mesh, pinned, input_layouts));
  CompiledModel compiled{std::move(function),
                         std::move(plan),
                         {std::move(segment.rest),
                          segment.num_answers,
                          {},
                          annotations,
                          precision},
                         std::move(pinned)};
  if (is_staged) SetOutputLayouts(compiled.pinned, compiled);
  return compiled;
}

}  // namespace

absl::StatusOr<CompiledModel> Compile(
    const Model& model, const ops::InputShapes& shapes, const ProcessMesh& mesh,
    absl::Span<const Pin> pins, const ir::PassObserver& observer,
    const ops::ImportOptions& options, const Annotations& annotations,
    DataType precision, const SegmentPlanner& planner) {
  REGATTA_ASSIGN_OR_RETURN(ops::Segment segment,
                           ops::ImportFirstSegment(model, shapes, options));
  return CompileSegment(model, std::move(segment), nullptr, mesh, pins,
                        annotations, precision, observer, planner);
}

absl::StatusOr<CompiledModel> CompileNext(const Model& model,
                                          const Handover& previous,
                                          absl::Span<const Tensor> answers,
                                          const ProcessMesh& mesh,
                                          absl::Span<const Pin> pins) {
  REGATTA_ASSIGN_OR_RETURN(
      ops::Segment segment,
      ops::ImportNextSegment(model, *previous.rest, answers));
  return CompileSegment(model, std::move(segment), &previous, mesh, pins,
                        previous.annotations, previous.precision, nullptr,
                        nullptr);
}

}  // namespace regatta
