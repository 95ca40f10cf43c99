#include "auto_parallel/spmd_rules/describe.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/spmd_rules/gradient.h"
#include "framework/base/status_macros.h"

namespace regatta::spmd {
namespace {

using Kind = ir::Attr::Kind;
using Words = std::vector<std::string_view>;

Words WordsOf(std::string_view text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

bool IsOptional(std::string_view slot) { return slot.ends_with('?'); }
bool IsList(std::string_view slot) { return slot.ends_with("..."); }

// The slot of each of `count` inputs, and then those that are left out.
absl::StatusOr<Words> SlotsFor(const RuleDef& def, size_t count) {
  Words slots = WordsOf(def.inputs);
  const auto list = absl::c_find_if(slots, IsList);
  if (list != slots.end() && count > slots.size()) {
    const std::string_view repeated = *list;
    slots.insert(list, count - slots.size(), repeated);
  }
  if (count <= slots.size() &&
      std::ranges::all_of(absl::MakeSpan(slots).subspan(count), IsOptional)) {
    return slots;
  }
  std::string names(def.inputs);
  std::erase(names, '#');
  return Refuse("it takes the inputs (", names, "), but got ", count);
}

// Paddle's formats and versions spell some attributes differently.
std::string_view DeclaredName(const RuleDef& def, std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
      {"trans_x", "transpose_x"},
      {"trans_y", "transpose_y"},
      {"keep_dim", "keepdim"},
      {"keepdims", "keepdim"},
      {"dim", "axis"},
      {"axes", "axis"},
      {"axis", "perm"},
      {"ksize", "kernel_size"},
      {"data_layout", "data_format"},
      {"target_shape", "shape"},
      {"depth", "num_classes"}};
  if (def.defaults.Has(name)) return name;
  for (const auto& [given, declared] : kSynonyms) {
    if (name == given && def.defaults.Has(declared)) return declared;
  }
  return name;
}

// Integers are clamped, so that rules can add them. No size is larger, and
// Paddle writes "to the end" as the largest integer.
absl::StatusOr<ir::Attr> Convert(const ir::Attrs::Entry& given, Kind kind) {
  const auto clamp = [](int64_t value) {
    return std::clamp(value, -kMaxElements - 1, kMaxElements + 1);
  };
  const ir::Attr& value = given.value;
  if (value.kind() == Kind::kInt) {
    if (kind == Kind::kInt) return ir::Attr(clamp(value.AsInt()));
    if (kind == Kind::kInts) return ir::Attr(Ints{clamp(value.AsInt())});
    if (kind == Kind::kFloat) return ir::Attr(value.AsFloat());
  }
  if (value.kind() != kind) {
    constexpr std::string_view kKinds[] = {"an integer or a bool", "a number",
                                           "a list of integers", "a string"};
    return Refuse("'", given.name, "' must be ", kKinds[static_cast<int>(kind)],
                  ", not ", value.ToString());
  }
  if (kind != Kind::kInts) return value;
  Ints list = value.AsInts();
  absl::c_transform(list, list.begin(), clamp);
  return ir::Attr(std::move(list));
}

absl::StatusOr<ir::Attrs> WithDefaults(const RuleDef& def,
                                       const ir::Attrs& given) {
  if (def.ignored == RuleDef::kAsGiven) return given;
  ir::Attrs attrs = def.defaults;
  if (attrs.entries().empty()) return attrs;
  Words known = WordsOf(def.ignored);
  for (const auto& entry : def.defaults.entries()) known.push_back(entry.name);
  for (const ir::Attrs::Entry& entry : given.entries()) {
    const std::string_view name = DeclaredName(def, entry.name);
    if (!absl::c_linear_search(known, name)) {
      absl::c_sort(known);
      return Refuse("it has no attribute '", name, "'; it has ",
                    absl::StrJoin(known, ", "));
    }
    if (const ir::Attr* declared = def.defaults.Find(name)) {
      REGATTA_ASSIGN_OR_RETURN(ir::Attr value,
                               Convert(entry, declared->kind()));
      attrs.Set(name, std::move(value));
    }
  }
  return attrs;
}

Described DescribeCall(const RuleDef& def, OpCall call) {
  const size_t count = call.inputs.size();
  REGATTA_ASSIGN_OR_RETURN(const Words slots, SlotsFor(def, count));
  for (size_t i = 0; i < count; ++i) {
    if (call.inputs[i] || IsOptional(slots[i])) continue;
    return Refuse("input ", i, " cannot be left out");
  }
  call.inputs.resize(slots.size());
  REGATTA_ASSIGN_OR_RETURN(call.attrs, WithDefaults(def, call.attrs));
  REGATTA_ASSIGN_OR_RETURN(Description description, def.describe(call));
  description.signature.operands.resize(count);
  if (description.slots.empty()) description.slots = slots;
  description.slots.resize(count);
  return description;
}

std::vector<int> GradedResults(Gradient gradient, size_t result_count) {
  if (gradient == Gradient::kOfFirst) return {0};
  if (gradient == Gradient::kOfSecond) return {1};
  const Ints all = AllAxes(static_cast<int>(result_count));
  return {all.begin(), all.end()};
}

// Reads the first `count` of `inputs` as the op's own.
Described GradientWithInputs(const RuleDef& def, std::string_view name,
                             const Shapes& inputs, int count,
                             const ir::Attrs& attrs) {
  REGATTA_ASSIGN_OR_RETURN(
      const Description forward,
      DescribeCall(def, {.name = name,
                         .inputs = {inputs.begin(), inputs.begin() + count},
                         .attrs = attrs,
                         .is_for_gradient = true}));
  const ops::Signature& signature = forward.signature;
  const std::vector<int> results =
      GradedResults(def.gradient, signature.results.size());
  if (count + results.size() != inputs.size()) {
    return Refuse("it takes ", results.size(),
                  " output gradients after the inputs, but got ",
                  inputs.size() - count);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(const Shape shape,
                             ShapeOf(signature, signature.results[results[i]]));
    if (inputs[count + i] == shape) continue;
    return Refuse("input ", count + i, " is the gradient of output ",
                  results[i], ", so it must be ", ShapeToString(shape));
  }
  const Words& slots = forward.slots;
  std::vector<int> operands;
  for (int i = 0; i < count; ++i) {
    if (inputs[i] && !slots[i].starts_with('#')) operands.push_back(i);
  }
  return GradientSignature(forward, operands, results);
}

}  // namespace

Described Describe(const RuleDef& def, std::string_view name,
                   const Shapes& inputs, const Shapes& outputs,
                   const ir::Attrs& attrs) {
  return DescribeCall(def, {name, inputs, outputs, attrs});
}

Described DescribeGradient(const RuleDef& def, std::string_view name,
                           const Shapes& inputs, const ir::Attrs& attrs) {
  if (inputs.size() < 2) {
    return Refuse("it takes the inputs of ", name,
                  ", and then the gradient of its output");
  }
  int count = static_cast<int>(inputs.size()) - 1;
  if (def.gradient != Gradient::kOfAll) {
    return GradientWithInputs(def, name, inputs, count, attrs);
  }
  // The number of outputs depends on the inputs, so each reading is tried.
  count = std::min(count, static_cast<int>(WordsOf(def.inputs).size()));
  Described described = GradientWithInputs(def, name, inputs, count, attrs);
  while (!described.ok() && --count > 0) {
    described = GradientWithInputs(def, name, inputs, count, attrs);
  }
  return described;
}

}  // namespace regatta::spmd
