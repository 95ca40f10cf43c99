#include "auto_parallel/propagate/plan_file.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/propagate/plan_file.pb.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "google/protobuf/json/json.h"

namespace regatta {
namespace {

namespace json = google::protobuf::json;

constexpr int kVersion = 1;
constexpr int64_t kMaxPlanBytes = int64_t{256} << 20;

absl::StatusOr<StoredPlan> ParsePlan(std::string_view text) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  // A later version's fields are unknown here, so its version is read first.
  plan_file::Plan file;
  absl::Status parsed =
      json::JsonStringToMessage(text, &file, {.ignore_unknown_fields = true});
  if (parsed.ok() && file.version() != kVersion) {
    return absl::InvalidArgumentError(
        file.has_version()
            ? absl::StrCat("the plan has version ", file.version(),
                           ", and this Regatta reads version ", kVersion)
            : "this is not a plan: it has no version");
  }
  if (parsed.ok()) parsed = json::JsonStringToMessage(text, &file);
  if (!parsed.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("this is not a plan: ", parsed.message()));
  }

  StoredPlan plan{.model_fingerprint = file.model_fingerprint()};
  REGATTA_ASSIGN_OR_RETURN(plan.mesh, ProcessMesh::Parse(file.mesh()));
  for (const plan_file::Plan::Input& input : file.inputs()) {
    REGATTA_ASSIGN_OR_RETURN(plan.input_shapes[input.name()],
                             ParseShape(input.shape()));
  }
  for (const plan_file::Plan::Tensor& tensor : file.tensors()) {
    plan.pins.push_back({tensor.name(), tensor.layout()});
  }
  return plan;
}

}  // namespace

absl::Status WritePlan(const std::string& path, const ir::Function& function,
                       const Plan& plan, std::string_view model_fingerprint,
                       absl::Span<const Pin> later_pins) {
  plan_file::Plan file;
  file.set_version(kVersion);
  file.set_model_fingerprint(model_fingerprint);
  file.set_mesh(plan.mesh.ToString());
  for (const ir::Binding& input : function.inputs) {
    plan_file::Plan::Input& stored = *file.add_inputs();
    stored.set_name(input.name);
    stored.set_shape(ShapeToString(function.TypeOf(input.value).shape));
  }
  for (const Pin& pin : later_pins) {
    plan_file::Plan::Tensor& stored = *file.add_tensors();
    stored.set_name(pin.pattern);
    stored.set_layout(pin.layout);
  }
  // Constants are cut as they are read, so they have no layout to store.
  std::vector<bool> is_settled(function.values.size());
  for (const ir::Op& op : function.ops) {
    if (op.type == "constant") is_settled[op.outputs[0]] = true;
  }
  for (const auto* bindings : {&function.inputs, &function.parameters,
                               &function.outputs, &function.activations}) {
    for (const ir::Binding& binding : *bindings) {
      if (binding.name.empty() || is_settled[binding.value]) continue;
      is_settled[binding.value] = true;
      plan_file::Plan::Tensor& stored = *file.add_tensors();
      stored.set_name(binding.name);
      stored.set_layout(
          LayoutToString(plan.LayoutOf(binding.value), plan.mesh));
    }
  }
  std::string text;
  REGATTA_RETURN_IF_ERROR(json::MessageToJsonString(
      file, &text,
      {.add_whitespace = true, .preserve_proto_field_names = true}));
  return WriteFile(path, text);
}

absl::StatusOr<StoredPlan> ReadPlan(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const std::string text,
                           ReadFile(path, kMaxPlanBytes));
  absl::StatusOr<StoredPlan> plan = ParsePlan(text);
  REGATTA_RETURN_IF_ERROR(Annotate(plan.status(), path));
  return plan;
}

}  // namespace regatta
