#include "auto_parallel/dist_attr/annotations.h"

#include <memory>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

using Pinned = std::map<ir::ValueId, Layout>;
using NamedAttr = std::pair<std::string_view, const TensorDistAttr*>;

std::vector<const ir::Binding*> BindingsOf(const ir::Function& function) {
  std::vector<const ir::Binding*> all;
  for (const auto* bindings : {&function.inputs, &function.parameters,
                               &function.activations, &function.outputs}) {
    for (const ir::Binding& binding : *bindings) all.push_back(&binding);
  }
  return all;
}

absl::Status CheckMesh(const ProcessMesh& wanted, const ProcessMesh& mesh) {
  if (wanted.empty() || (wanted.shape() == mesh.shape() &&
                         wanted.process_ids() == mesh.process_ids())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("its process_mesh is ", wanted.ToString(),
                   ", but the model runs on ", mesh.ToString()));
}

absl::StatusOr<std::vector<NamedAttr>> TensorWishes(
    const Annotations& annotations, const ProcessMesh& mesh) {
  std::vector<NamedAttr> wishes;
  for (const auto& [name, attr] : annotations.tensors) {
    wishes.emplace_back(name, &attr);
  }
  for (const auto& [op_name, op] : annotations.ops) {
    absl::Status status = op.verify();
    status.Update(CheckMesh(op.process_mesh(), mesh));
    REGATTA_RETURN_IF_ERROR(
        Annotate(status, absl::StrCat("annotation on op '", op_name, "'")));
    for (const auto* attrs :
         {&op.input_dist_attrs(), &op.output_dist_attrs()}) {
      for (const auto& [name, attr] : *attrs) {
        if (attr.is_annotated("dims_mapping")) wishes.emplace_back(name, &attr);
      }
    }
  }
  return wishes;
}

absl::Status AddPin(TensorDistAttr attr, ir::ValueId value, bool is_computed,
                    const Shape& shape, const ProcessMesh& mesh,
                    Pinned& pinned) {
  REGATTA_RETURN_IF_ERROR(CheckMesh(attr.process_mesh(), mesh));
  attr.set_process_mesh(mesh);
  REGATTA_ASSIGN_OR_RETURN(const Layout layout, attr.ToLayout(shape));
  if (layout.is_partial() && !is_computed) {
    return absl::InvalidArgumentError(
        "an input or weight is given whole, so it cannot be partial");
  }
  if (pinned.try_emplace(value, layout).first->second != layout) {
    return absl::InvalidArgumentError(
        "another annotation gives the same tensor a different layout");
  }
  return absl::OkStatus();
}

absl::StatusOr<Pinned> PinWishes(absl::Span<const NamedAttr> wishes,
                                 const ir::Function& function,
                                 const ProcessMesh& mesh,
                                 absl::Span<const ir::Binding> other_segments) {
  Pinned pinned;
  if (wishes.empty()) return pinned;
  absl::flat_hash_map<std::string_view, ir::ValueId> values;
  for (const ir::Binding* binding : BindingsOf(function)) {
    values.try_emplace(binding->name, binding->value);
  }
  for (const ir::Binding& binding : other_segments) {
    values.try_emplace(binding.name, ir::kNoValue);
  }
  const std::vector<int> producers = function.Producers();
  for (const auto& [name, attr] : wishes) {
    const std::string context = absl::StrCat("annotation on '", name, "'");
    const auto found = values.find(name);
    if (found == values.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          context, ": no input, weight, output or activation has that name"));
    }
    const ir::ValueId value = found->second;
    if (value == ir::kNoValue) continue;
    REGATTA_RETURN_IF_ERROR(
        Annotate(AddPin(*attr, value, producers[value] >= 0,
                        function.TypeOf(value).shape, mesh, pinned),
                 context));
  }
  return pinned;
}

std::shared_ptr<const ir::Origin> Scheduled(ir::Origin origin,
                                            const OperatorDistAttr& attr) {
  const bool default_stream =
      attr.execution_stream() == OperatorDistAttr::kDefault;
  origin.execution_stream = default_stream ? "" : attr.execution_stream();
  origin.scheduling_priority = attr.scheduling_priority();
  origin.is_recompute = attr.is_recompute();
  return std::make_shared<const ir::Origin>(std::move(origin));
}

OperatorDistAttr AttrOf(const ir::Origin& origin, const ProcessMesh& mesh) {
  OperatorDistAttr attr;
  attr.set_process_mesh(mesh);
  attr.set_op_type(origin.op_type);
  attr.set_is_recompute(origin.is_recompute);
  attr.set_scheduling_priority(origin.scheduling_priority);
  if (origin.is_recompute) attr.mark_annotated("is_recompute");
  if (origin.scheduling_priority != 0) {
    attr.mark_annotated("scheduling_priority");
  }
  if (!origin.execution_stream.empty()) {
    attr.set_execution_stream(origin.execution_stream);
    attr.mark_annotated("execution_stream");
  }
  return attr;
}

// Adds core ops' tensors to the attr of the Paddle op that they came from.
class TensorReporter {
 public:
  TensorReporter(const ir::Function& function, const Plan& plan,
                 absl::Span<const PinnedValue> pinned)
      : function_(function),
        plan_(plan),
        producers_(function.Producers()),
        names_(function.values.size()),
        is_pinned_(function.values.size()) {
    for (const ir::Binding* binding : BindingsOf(function)) {
      std::string_view& name = names_[binding->value];
      if (name.empty()) name = binding->name;
    }
    for (const PinnedValue& pin : pinned) is_pinned_[pin.value] = true;
  }

  void Report(size_t index, OperatorDistAttr& attr) const {
    const ir::Op& op = function_.ops[index];
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const ir::ValueId value = op.inputs[i];
      const int producer = producers_[value];
      if (names_[value].empty() ||
          (producer >= 0 && function_.ops[producer].origin == op.origin)) {
        continue;
      }
      attr.set_input_dist_attr(
          names_[value], AttrFor(value, plan_.SplitOf(index).operands[i]));
    }
    for (const ir::ValueId value : op.outputs) {
      if (names_[value].empty()) continue;
      attr.set_output_dist_attr(names_[value],
                                AttrFor(value, plan_.value_layouts[value]));
    }
  }

 private:
  TensorDistAttr AttrFor(ir::ValueId value, LayoutId layout) const {
    TensorDistAttr attr =
        TensorDistAttr::FromLayout(plan_.layouts[layout], plan_.mesh);
    if (is_pinned_[value] && layout == plan_.value_layouts[value]) {
      attr.mark_annotated("dims_mapping");
      if (attr.is_partial()) attr.mark_annotated("partial_status");
    }
    return attr;
  }

  const ir::Function& function_;
  const Plan& plan_;
  std::vector<int> producers_;
  std::vector<std::string_view> names_;
  std::vector<bool> is_pinned_;
};

}  // namespace

absl::Status ApplyScheduling(const Annotations& annotations,
                             ir::Function& function,
                             absl::Span<const ir::Binding> other_segments) {
  if (annotations.ops.empty()) return absl::OkStatus();
  absl::flat_hash_map<std::string_view, std::shared_ptr<const ir::Origin>> made;
  for (ir::Op& op : function.ops) {
    if (op.origin == nullptr) continue;
    const auto wish = annotations.ops.find(op.origin->name);
    if (wish == annotations.ops.end()) continue;
    std::shared_ptr<const ir::Origin>& origin = made[wish->first];
    if (origin == nullptr) origin = Scheduled(*op.origin, wish->second);
    op.origin = origin;
  }
  // An op that import turned into nothing still names its output.
  for (const ir::Binding& binding : function.activations) {
    made.try_emplace(binding.name);
  }
  for (const ir::Binding& binding : other_segments)
    made.try_emplace(binding.name);
  for (const auto& [name, attr] : annotations.ops) {
    if (made.contains(name)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "annotation on op '", name, "': no op's first output has that name"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PinnedValue>> ResolveAnnotations(
    const Annotations& annotations, std::vector<PinnedValue> pins,
    const ir::Function& function, const ProcessMesh& mesh,
    absl::Span<const ir::Binding> other_segments) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<NamedAttr> wishes,
                           TensorWishes(annotations, mesh));
  REGATTA_ASSIGN_OR_RETURN(Pinned pinned,
                           PinWishes(wishes, function, mesh, other_segments));
  for (const PinnedValue& pin : pins) pinned.erase(pin.value);
  for (auto& [value, layout] : pinned) {
    pins.push_back({value, std::move(layout)});
  }
  return pins;
}

std::vector<PlannedOp> PlannedDistAttrs(const ir::Function& function,
                                        const Plan& plan,
                                        absl::Span<const PinnedValue> pinned) {
  const TensorReporter reporter(function, plan, pinned);
  std::vector<PlannedOp> planned;
  absl::flat_hash_map<const ir::Origin*, size_t> positions;
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Origin* origin = function.ops[index].origin.get();
    if (origin == nullptr) continue;
    const auto [entry, is_new] = positions.try_emplace(origin, planned.size());
    if (is_new) planned.push_back({origin->name, AttrOf(*origin, plan.mesh)});
    reporter.Report(index, planned[entry->second].dist_attr);
  }
  return planned;
}

std::string ToString(absl::Span<const PlannedOp> ops) {
  std::string text;
  for (const PlannedOp& op : ops) {
    absl::StrAppend(&text, op.name, ": ", op.dist_attr.ToString(), "\n");
  }
  return text;
}

}  // namespace regatta
