#include "auto_parallel/propagate/pins.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/layout/layout_text.h"
#include "framework/base/match_names.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"
#include "framework/io/model.h"

namespace regatta {
namespace {

using Bindings = std::vector<const ir::Binding*>;

// A language model takes these in some steps and not in others.
bool IsOptionalInput(const std::string& name, const ir::Function& function) {
  return (name == kAttentionMask || name == kPositionIds) &&
         std::ranges::count(function.inputs, kInputIds, &ir::Binding::name) > 0;
}

Bindings NamedValues(const ir::Function& function) {
  Bindings named;
  for (const auto* bindings : {&function.inputs, &function.parameters,
                               &function.outputs, &function.activations}) {
    for (const ir::Binding& binding : *bindings) {
      if (!binding.name.empty()) named.push_back(&binding);
    }
  }
  return named;
}

// Points to a name that is nearly it, or else gives examples.
std::string Hint(const std::string& pattern, const Bindings& named) {
  constexpr size_t kExamples = 4;
  std::string hint = DidYouMean(pattern, named, &ir::Binding::name);
  if (!hint.empty()) return hint;
  for (size_t i = 0; i < std::min(named.size(), kExamples); ++i) {
    absl::StrAppend(&hint, i == 0 ? "; names here include '" : ", '",
                    named[i]->name, "'");
  }
  return hint;
}

absl::StatusOr<Layout> LayoutFor(const Pin& pin, const TensorType& type,
                                 bool is_computed, const ProcessMesh& mesh) {
  REGATTA_ASSIGN_OR_RETURN(Layout layout,
                           ParseLayout(pin.layout, type.shape, mesh));
  if (layout.is_partial() && !is_computed) {
    return absl::InvalidArgumentError(
        "an input or weight is given whole, so it cannot be partial");
  }
  return layout;
}

}  // namespace

absl::StatusOr<std::vector<Pin>> ParsePins(std::string_view text) {
  std::vector<Pin> pins;
  for (std::string_view entry :
       absl::StrSplit(text, absl::ByAnyChar(";\n"), absl::SkipWhitespace())) {
    const size_t equals = entry.rfind('=');
    const std::string_view pattern =
        absl::StripAsciiWhitespace(entry.substr(0, equals));
    if (equals == std::string_view::npos || pattern.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", entry, "' is not a pin: write NAME=LAYOUT, such as ids=[x,_]"));
    }
    if (pattern.find("=[") != std::string_view::npos) {
      return absl::InvalidArgumentError(
          absl::StrCat("separate the pins in '", entry, "' with ';'"));
    }
    pins.push_back(
        {std::string(pattern),
         std::string(absl::StripAsciiWhitespace(entry.substr(equals + 1)))});
  }
  return pins;
}

absl::StatusOr<std::vector<PinnedValue>> ResolvePins(
    absl::Span<const Pin> pins, const ir::Function& function,
    const ProcessMesh& mesh, absl::Span<const ir::Binding> other_segments) {
  const Bindings named = NamedValues(function);
  NameList patterns;
  NameList names;
  for (const Pin& pin : pins) patterns.push_back(&pin.pattern);
  for (const ir::Binding* binding : named) names.push_back(&binding->name);
  for (const ir::Binding& binding : other_segments)
    names.push_back(&binding.name);

  std::vector<bool> matches(pins.size());
  std::map<ir::ValueId, std::pair<const Pin*, const ir::Binding*>> latest;
  const auto note = [&](size_t pin, size_t name) {
    matches[pin] = true;
    if (name < named.size()) {
      latest[named[name]->value] = {&pins[pin], named[name]};
    }
  };
  REGATTA_RETURN_IF_ERROR(Annotate(MatchNames(patterns, names, note), "pins"));
  for (size_t i = 0; i < pins.size(); ++i) {
    if (matches[i] || IsOptionalInput(pins[i].pattern, function)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("pin '", pins[i].pattern,
                     "' matches no input, weight, output or activation",
                     Hint(pins[i].pattern, named)));
  }

  const std::vector<int> producers = function.Producers();
  std::vector<PinnedValue> pinned;
  for (const auto& [value, match] : latest) {
    const auto& [pin, binding] = match;
    absl::StatusOr<Layout> layout =
        LayoutFor(*pin, function.TypeOf(value), producers[value] >= 0, mesh);
    if (!layout.ok()) {
      return Annotate(layout.status(),
                      absl::StrCat("pin on '", binding->name, "'"));
    }
    pinned.push_back({value, *std::move(layout)});
  }
  return pinned;
}

}  // namespace regatta
