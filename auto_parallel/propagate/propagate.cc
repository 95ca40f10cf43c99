#include "auto_parallel/propagate/propagate.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/propagate/control_flow.h"
#include "auto_parallel/propagate/dim_structure.h"
#include "auto_parallel/propagate/selected_rows.h"
#include "auto_parallel/propagate/split_chooser.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

Layout WithoutSingleDeviceAxes(const Layout& layout) {
  const auto is_single = [](const AxisPart& part) { return part.size == 1; };
  std::vector<DimLayout> dims = layout.dims();
  for (DimLayout& dim : dims) {
    for (Piece& piece : dim) absl::erase_if(piece.axes, is_single);
  }
  Axes partial = layout.partial();
  absl::erase_if(partial, is_single);
  return Layout(std::move(dims), std::move(partial), layout.reduction());
}

// Pins that split the batch: the first dimension of the largest input, and of
// the inputs that agree with it.
std::vector<PinnedValue> BatchPins(const ir::Function& function,
                                   const ProcessMesh& mesh,
                                   absl::Span<const PinnedValue> pins) {
  std::vector<bool> is_parameter(function.values.size());
  for (const ir::Binding& parameter : function.parameters) {
    is_parameter[parameter.value] = true;
  }
  std::vector<bool> is_named(mesh.ndim());
  for (const PinnedValue& pin : pins) {
    if (!is_parameter[pin.value]) return {};
    for (const AxisPart& part : pin.layout.SplitAxes()) {
      is_named[part.axis] = true;
    }
  }

  Piece batch;
  int64_t most_elements = 0;
  for (const ir::Binding& input : function.inputs) {
    const TensorType& type = function.TypeOf(input.value);
    if (type.rank() > 0 && type.num_elements() > most_elements) {
      most_elements = type.num_elements();
      batch.size = type.shape[0];
    }
  }
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (!is_named[axis] && DeviceCount(batch.axes) < batch.size) {
      batch.axes.push_back(AxisPart::Whole(mesh, axis));
    }
  }

  std::vector<PinnedValue> batch_pins;
  for (const ir::Binding& input : function.inputs) {
    const Shape& shape = function.TypeOf(input.value).shape;
    if (shape.empty() || shape[0] != batch.size) continue;
    std::vector<DimLayout> dims = Layout::Replicated(shape).dims();
    dims[0] = {batch};
    batch_pins.push_back({input.value, Layout(std::move(dims))});
  }
  return batch_pins;
}

class Propagator {
 public:
  Propagator(const ir::Function& function, Plan& plan, Conflicts conflicts,
             int depth = 0)
      : function_(function),
        plan_(plan),
        conflicts_(conflicts),
        depth_(depth),
        chooser_(function, plan, conflicts, Partials::kExact),
        uses_(function.UseCounts()),
        pins_(function.values.size(), kNoLayout),
        wanted_(function.values.size(), kNoLayout) {}

  void Pin(ir::ValueId value, const Layout& layout) {
    plan_.value_layouts[value] = pins_[value] = plan_.layouts.Add(layout);
  }

  void Run() {
    for (size_t op = 0; op < function_.ops.size(); ++op) Forward(op);
    for (size_t op = function_.ops.size(); op > 0; --op) Backward(op - 1);
    for (const auto* sources : {&function_.inputs, &function_.parameters}) {
      for (const ir::Binding& source : *sources) {
        if (IsOpenAndWanted(source.value)) {
          plan_.value_layouts[source.value] = wanted_[source.value];
        }
      }
    }
  }

 private:
  bool IsOpenAndWanted(ir::ValueId value) const {
    return pins_[value] == kNoLayout && wanted_[value] != kNoLayout;
  }

  void Forward(size_t index) {
    const ir::Op& op = function_.ops[index];
    if (ir::IsControlFlow(op)) {
      SetSplit(index, PropagateIntoRegions(function_, index, plan_, conflicts_,
                                           depth_));
      return;
    }
    LayoutIds known;
    for (ir::ValueId input : op.inputs) {
      known.push_back(plan_.value_layouts[input]);
    }
    for (ir::ValueId output : op.outputs) known.push_back(pins_[output]);
    SetSplit(index, chooser_.Infer(index, known));
  }

  void SetSplit(size_t index, int split) {
    plan_.op_splits[index] = split;
    const ir::ValueIds& outputs = function_.ops[index].outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (pins_[outputs[i]] != kNoLayout) continue;
      LayoutId layout = plan_.splits[split].results[i];
      // Reduced here once, or else each reader would carry on a reduction.
      if (uses_[outputs[i]] > 1) layout = Meet(layout, layout);
      plan_.value_layouts[outputs[i]] = layout;
    }
  }

  void Backward(size_t index) {
    const ir::Op& op = function_.ops[index];
    if (op.outputs.size() == 1 && !ir::IsControlFlow(op) &&
        IsOpenAndWanted(op.outputs[0])) {
      SetSplit(index,
               chooser_.Refine(plan_.op_splits[index], wanted_[op.outputs[0]]));
    }
    const LayoutIds& operands = plan_.SplitOf(index).operands;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      LayoutId& wanted = wanted_[op.inputs[i]];
      wanted = wanted == kNoLayout ? operands[i] : Meet(wanted, operands[i]);
    }
  }

  // The layout that splits the dimensions on which `a` and `b` agree, and is
  // not partial.
  LayoutId Meet(LayoutId a, LayoutId b) {
    const Layout& first = plan_.layouts[a];
    if (a == b && !first.is_partial()) return a;
    const auto [entry, is_new] = meets_.try_emplace({a, b});
    if (is_new) {
      std::vector<DimLayout> dims = Layout::Replicated(first.shape()).dims();
      for (int i = 0; i < first.rank(); ++i) {
        if (first.dim(i) == plan_.layouts[b].dim(i)) dims[i] = first.dim(i);
      }
      entry->second = plan_.layouts.Add(Layout(std::move(dims)));
    }
    return entry->second;
  }

  const ir::Function& function_;
  Plan& plan_;
  const Conflicts conflicts_;
  const int depth_;  // How many regions lie around the function.
  SplitChooser chooser_;
  const std::vector<int> uses_;
  std::vector<LayoutId> pins_;
  std::vector<LayoutId> wanted_;  // By all of a value's readers.

  absl::flat_hash_map<std::pair<LayoutId, LayoutId>, LayoutId> meets_;
};

// `pins` override `defaults`.
Plan Complete(const ir::Function& function, const ProcessMesh& mesh,
              absl::Span<const PinnedValue> defaults,
              absl::Span<const PinnedValue> pins,
              absl::Span<const Layout> input_layouts, Conflicts conflicts) {
  Plan plan(function, mesh);
  DimStructure structure(function, plan);
  Propagator propagator(function, plan, conflicts);
  for (const auto some : {defaults, pins}) {
    for (const PinnedValue& pin : some) {
      propagator.Pin(
          pin.value,
          structure.Align(pin.value, WithoutSingleDeviceAxes(pin.layout)));
    }
  }
  for (size_t i = 0; i < input_layouts.size(); ++i) {
    propagator.Pin(function.inputs[i].value, input_layouts[i]);
  }
  propagator.Run();
  return plan;
}

}  // namespace

int PropagateIntoRegions(const ir::Function& function, size_t index, Plan& plan,
                         Conflicts conflicts, int depth) {
  // Unlike a user's pins, these say how shards arrive, and must not be aligned.
  const auto plan_region = [&](const ir::Function& region,
                               absl::Span<const PinnedValue> pins) {
    Plan inner(region, plan.mesh);
    Propagator propagator(region, inner, conflicts, depth + 1);
    for (const PinnedValue& pin : pins) propagator.Pin(pin.value, pin.layout);
    propagator.Run();
    return inner;
  };
  // Retries multiply with nesting, so deep loops get none.
  const int retries = std::max(3 - depth, 0);
  return SplitControlFlow(function, index, retries, plan_region, plan);
}

Plan Propagate(const ir::Function& function, const ProcessMesh& mesh,
               absl::Span<const PinnedValue> pins,
               absl::Span<const Layout> input_layouts, Conflicts conflicts) {
  if (mesh.size() == 1) return {function, mesh};
  if (input_layouts.empty()) {
    return Complete(function, mesh, BatchPins(function, mesh, pins), pins, {},
                    conflicts);
  }
  Plan plan = Complete(function, mesh, {}, pins, input_layouts, conflicts);
  const std::vector<PinnedValue> rows = DealSelectedRows(function, plan);
  if (rows.empty()) return plan;
  return Complete(function, mesh, rows, pins, input_layouts, conflicts);
}

}  // namespace regatta
