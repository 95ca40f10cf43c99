#include "auto_parallel/spmd_rules/spmd_rule.h"

#include <map>
#include <optional>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "auto_parallel/factors/choose.h"
#include "auto_parallel/spmd_rules/describe.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"

namespace regatta {
namespace {

using spmd::Refuse;
using spmd::RuleDef;
using Tensors = absl::Span<const DistMetaTensor>;
using Layouts = std::vector<std::optional<Layout>>;
using Registry = std::map<std::string_view, RuleDef>;

constexpr std::string_view kCorePrefix = "core.";

// The families are listed, not self-registered, so that no linker drops one.
const Registry& PaddleRules() {
  static const absl::NoDestructor<Registry> registry([] {
    Registry rules;
    for (const auto family :
         {spmd::AttentionRules, spmd::ConvRules, spmd::ElementwiseRules,
          spmd::GenericRules, spmd::IndexRules, spmd::LossRules,
          spmd::MatmulRules, spmd::NormRules, spmd::ReductionRules,
          spmd::ReshapeRules, spmd::SliceRules}) {
      for (const RuleDef& def : family()) {
        for (std::string_view name : absl::StrSplit(def.names, ' ')) {
          rules.emplace(name, def);
        }
      }
    }
    return rules;
  }());
  return *registry;
}

const RuleDef* FindDef(std::string_view name) {
  const auto found = PaddleRules().find(name);
  if (found != PaddleRules().end()) return &found->second;
  return spmd::FindCoreRule(absl::StripPrefix(name, kCorePrefix));
}

absl::StatusOr<ProcessMesh> CommonMesh(Tensors inputs, Tensors outputs) {
  ProcessMesh common;
  for (const Tensors tensors : {inputs, outputs}) {
    for (const DistMetaTensor& tensor : tensors) {
      const ProcessMesh& mesh = tensor.dist_attr().process_mesh();
      if (common.empty()) common = mesh;
      if (mesh.empty() || mesh == common) continue;
      return Refuse("its tensors are on different meshes, ", common.ToString(),
                    " and ", mesh.ToString());
    }
  }
  return common;
}

absl::StatusOr<Layouts> LayoutsOf(Tensors tensors, std::string_view side) {
  Layouts layouts(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].initialized()) continue;
    absl::StatusOr<Layout> layout =
        tensors[i].dist_attr().ToLayout(tensors[i].shape());
    if (!layout.ok()) {
      return Annotate(layout.status(), absl::StrCat(side, " ", i));
    }
    layouts[i] = *std::move(layout);
  }
  return layouts;
}

std::vector<const Layout*> PointersTo(const Layouts& layouts) {
  std::vector<const Layout*> pointers;
  for (const std::optional<Layout>& layout : layouts) {
    pointers.push_back(layout ? &*layout : nullptr);
  }
  return pointers;
}

spmd::Shapes ShapesOf(Tensors tensors) {
  spmd::Shapes shapes(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].initialized()) shapes[i] = tensors[i].shape();
  }
  return shapes;
}

absl::StatusOr<std::vector<Shape>> OutputShapes(const ops::Signature& signature,
                                                Tensors given) {
  if (given.size() > signature.results.size()) {
    return Refuse("it has ", signature.results.size(), " outputs, but got ",
                  given.size());
  }
  std::vector<Shape> shapes;
  for (size_t i = 0; i < signature.results.size(); ++i) {
    absl::StatusOr<Shape> shape =
        spmd::ShapeOf(signature, signature.results[i]);
    if (!shape.ok())
      return Annotate(shape.status(), absl::StrCat("output ", i));
    if (i < given.size() && given[i].initialized() &&
        given[i].shape() != *shape) {
      return Refuse("output ", i, " is ", ShapeToString(*shape), ", not ",
                    ShapeToString(given[i].shape()));
    }
    shapes.push_back(*std::move(shape));
  }
  return shapes;
}

// What a given tensor says besides its split carries over.
std::vector<TensorDistAttr> AttrsOf(const std::vector<Layout>& layouts,
                                    const ProcessMesh& mesh, Tensors given) {
  std::vector<TensorDistAttr> attrs;
  for (size_t i = 0; i < layouts.size(); ++i) {
    TensorDistAttr& attr =
        attrs.emplace_back(TensorDistAttr::FromLayout(layouts[i], mesh));
    if (i >= given.size()) continue;
    attr.set_batch_dim(given[i].dist_attr().batch_dim());
    attr.set_dynamic_dims(given[i].dist_attr().dynamic_dims());
    attr.set_chunk_id(given[i].dist_attr().chunk_id());
  }
  return attrs;
}

}  // namespace

absl::StatusOr<SpmdRule> SpmdRule::Find(std::string_view name) {
  if (const RuleDef* def = FindDef(name)) return SpmdRule(name, name, def);
  const std::string_view forward = absl::StripSuffix(name, "_grad");
  const RuleDef* def = FindDef(forward);
  if (def != nullptr && def->gradient != spmd::Gradient::kNone) {
    return SpmdRule(name, forward, def);
  }
  std::string message = absl::StrCat("there is no SPMD rule for '", name, "'");
  if (def != nullptr) {
    absl::StrAppend(&message, ": ", forward, " has no gradient");
  } else {
    message += DidYouMean(forward, PaddleNames());
  }
  return absl::NotFoundError(message);
}

std::vector<std::string> SpmdRule::PaddleNames() {
  std::vector<std::string> names;
  for (const auto& [name, def] : PaddleRules()) names.emplace_back(name);
  return names;
}

absl::StatusOr<SpmdInfo> SpmdRule::InferForward(Tensors inputs,
                                                const ir::Attrs& attrs) const {
  absl::StatusOr<SpmdInfo> info = Infer(inputs, {}, attrs);
  REGATTA_RETURN_IF_ERROR(Annotate(info.status(), name_));
  return info;
}

absl::StatusOr<SpmdInfo> SpmdRule::InferReverse(Tensors inputs, Tensors outputs,
                                                const ir::Attrs& attrs) const {
  if (outputs.empty()) return Refuse(name_, ": the reverse rule needs outputs");
  absl::StatusOr<SpmdInfo> info = Infer(inputs, outputs, attrs);
  REGATTA_RETURN_IF_ERROR(Annotate(info.status(), name_));
  return info;
}

absl::StatusOr<SpmdInfo> SpmdRule::Infer(Tensors inputs, Tensors outputs,
                                         const ir::Attrs& attrs) const {
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh mesh, CommonMesh(inputs, outputs));
  REGATTA_ASSIGN_OR_RETURN(Layouts operands, LayoutsOf(inputs, "input"));
  REGATTA_ASSIGN_OR_RETURN(const Layouts results, LayoutsOf(outputs, "output"));
  if (!outputs.empty()) operands.clear();

  const std::string_view op = absl::StripPrefix(forward_name_, kCorePrefix);
  REGATTA_ASSIGN_OR_RETURN(
      spmd::Description description,
      name_ == forward_name_
          ? Describe(*def_, op, ShapesOf(inputs), ShapesOf(outputs), attrs)
          : DescribeGradient(*def_, op, ShapesOf(inputs), attrs));
  SpmdInfo info;
  REGATTA_ASSIGN_OR_RETURN(info.output_shapes,
                           OutputShapes(description.signature, outputs));
  const ChosenSplit split = ChooseSplit(
      description.signature, {PointersTo(operands), PointersTo(results)},
      {.partials = Partials::kAlways, .addends = description.addends});
  for (const std::string_view slot : description.slots) {
    std::string name(slot);
    std::erase_if(name,
                  [](char c) { return c == '#' || c == '?' || c == '.'; });
    info.input_slots.push_back({std::move(name), spmd::DtypeOfSlot(slot)});
  }
  info.inputs = AttrsOf(split.operands, mesh, inputs);
  info.outputs = AttrsOf(split.results, mesh, outputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].initialized()) info.inputs[i] = {};
  }
  info.signature = std::move(description.signature);
  return info;
}

}  // namespace regatta
