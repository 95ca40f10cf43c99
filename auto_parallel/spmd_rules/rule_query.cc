#include "auto_parallel/spmd_rules/rule_query.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/layout/layout_text.h"
#include "framework/base/status_macros.h"
#include "nlohmann/json.hpp"

namespace regatta {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kLeftOut = "none";

absl::StatusOr<DistMetaTensor> ParseTensor(std::string_view text,
                                           const ProcessMesh& mesh,
                                           Shape shape) {
  text = absl::StripAsciiWhitespace(text);
  if (absl::EqualsIgnoreCase(text, kLeftOut)) return DistMetaTensor();
  const size_t bracket = text.find('[');
  if (bracket != 0) {
    REGATTA_ASSIGN_OR_RETURN(shape, ParseShape(text.substr(0, bracket)));
  }
  Layout layout = Layout::Replicated(shape);
  if (bracket != std::string_view::npos) {
    REGATTA_ASSIGN_OR_RETURN(layout,
                             ParseLayout(text.substr(bracket), shape, mesh));
  }
  return DistMetaTensor(shape, TensorDistAttr::FromLayout(layout, mesh));
}

absl::StatusOr<std::vector<DistMetaTensor>> ParseWithShapes(
    std::string_view text, const ProcessMesh& mesh,
    const std::vector<Shape>& shapes) {
  std::vector<DistMetaTensor> tensors;
  for (std::string_view entry :
       absl::StrSplit(text, absl::ByAnyChar(";\n"), absl::SkipWhitespace())) {
    const size_t index = tensors.size();
    absl::StatusOr<DistMetaTensor> tensor = ParseTensor(
        entry, mesh, index < shapes.size() ? shapes[index] : Shape());
    if (!tensor.ok()) {
      return Annotate(tensor.status(), absl::StrCat("tensor ", index));
    }
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

int64_t IntegerOf(const Json& value) {
  if (!value.is_number_unsigned()) return value.get<int64_t>();
  return static_cast<int64_t>(std::min<uint64_t>(
      value.get<uint64_t>(), std::numeric_limits<int64_t>::max()));
}

absl::StatusOr<ir::Attr> AttrOf(const Json& value) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (value.is_boolean()) return ir::Attr(value.get<bool>());
  if (value.is_number_integer()) return ir::Attr(IntegerOf(value));
  if (value.is_number()) return ir::Attr(value.get<double>());
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (text == "inf") return ir::Attr(kInfinity);
    return text == "-inf" ? ir::Attr(-kInfinity) : ir::Attr(text);
  }
  if (!value.is_array() ||
      !std::all_of(value.begin(), value.end(),
                   [](const Json& item) { return item.is_number_integer(); })) {
    return absl::InvalidArgumentError(
        "must be a bool, a number, a string or a list of integers");
  }
  Ints list;
  for (const Json& item : value) list.push_back(IntegerOf(item));
  return ir::Attr(std::move(list));
}

}  // namespace

absl::StatusOr<std::vector<DistMetaTensor>> ParseTensors(
    std::string_view text, const ProcessMesh& mesh) {
  return ParseWithShapes(text, mesh, {});
}

absl::StatusOr<ir::Attrs> ParseAttrs(std::string_view json) {
  ir::Attrs attrs;
  if (absl::StripAsciiWhitespace(json).empty()) return attrs;
  const Json object = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) {
    return absl::InvalidArgumentError(
        R"(expected a JSON object, such as {"axis":1,"keepdim":true})");
  }
  for (const auto& [name, value] : object.items()) {
    if (value.is_null()) continue;
    absl::StatusOr<ir::Attr> attr = AttrOf(value);
    if (!attr.ok())
      return Annotate(attr.status(), absl::StrCat("'", name, "'"));
    attrs.Set(name, *std::move(attr));
  }
  return attrs;
}

absl::StatusOr<RuleAnswer> AskRule(std::string_view name,
                                   const ProcessMesh& mesh,
                                   std::vector<DistMetaTensor> inputs,
                                   std::string_view outputs,
                                   const ir::Attrs& attrs) {
  REGATTA_ASSIGN_OR_RETURN(const SpmdRule rule, SpmdRule::Find(name));
  REGATTA_ASSIGN_OR_RETURN(SpmdInfo info, rule.InferForward(inputs, attrs));
  if (!outputs.empty()) {
    const auto wanted = ParseWithShapes(outputs, mesh, info.output_shapes);
    if (!wanted.ok()) return Annotate(wanted.status(), "the outputs");
    REGATTA_ASSIGN_OR_RETURN(info, rule.InferReverse(inputs, *wanted, attrs));
  }
  RuleAnswer answer{std::move(inputs), {}, info};
  for (size_t i = 0; i < answer.inputs.size(); ++i) {
    DistMetaTensor& input = answer.inputs[i];
    if (input.initialized()) input = {input.shape(), info.inputs[i]};
  }
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    answer.outputs.emplace_back(info.output_shapes[i], info.outputs[i]);
  }
  return answer;
}

std::string LayoutTextOf(const DistMetaTensor& tensor) {
  if (!tensor.initialized()) return std::string(kLeftOut);
  const TensorDistAttr& attr = tensor.dist_attr();
  const absl::StatusOr<Layout> layout = attr.ToLayout(tensor.shape());
  return layout.ok() ? LayoutToString(*layout, attr.process_mesh())
                     : attr.ToString();
}

}  // namespace regatta
