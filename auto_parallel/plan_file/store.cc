#include "auto_parallel/plan_file/store.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/plan_file/stored_ops.h"
#include "auto_parallel/step/layers.h"
#include "ops/import/step_input.h"
#include "ops/passes/recognize.h"

namespace regatta {
namespace {

using Names = std::vector<const std::string*>;

Names AllNames(const ir::Function& function,
               absl::Span<const ir::Binding> other_segments) {
  Names names;
  for (const auto* bindings : {&function.inputs, &function.parameters,
                               &function.outputs, &function.activations}) {
    for (const ir::Binding& binding : *bindings) names.push_back(&binding.name);
  }
  for (const ir::Binding& other : other_segments) names.push_back(&other.name);
  return names;
}

// Whether `glob` stands for `pins` and nothing else.
bool StandsFor(const std::string& glob, const std::vector<const Pin*>& pins,
               const Names& names) {
  absl::flat_hash_set<std::string_view> members;
  for (const Pin* pin : pins) {
    if (pin->pattern.find_first_of(std::string_view("*?[\\\0", 5)) !=
        std::string::npos) {
      return false;
    }
    members.insert(pin->pattern);
  }
  const std::string_view prefix(glob.data(), glob.find('*'));
  return std::ranges::none_of(names, [&](const std::string* name) {
    return absl::StartsWith(*name, prefix) &&
           fnmatch(glob.c_str(), name->c_str(), 0) == 0 &&
           !members.contains(*name);
  });
}

std::string CommonestLayout(const std::vector<const Pin*>& pins) {
  std::map<std::string, int> counts;
  for (const Pin* pin : pins) ++counts[pin->layout];
  return std::ranges::max_element(counts, {},
                                  [](const auto& each) { return each.second; })
      ->first;
}

// Replaces the pins of repeated layers by one glob for each kind of weight,
// which its exceptions follow.
std::vector<Pin> Fold(const std::vector<Pin>& pins, const Names& names) {
  // Each glob is matched against all names, here and when the plan is read.
  int globs_left = 64;
  std::vector<std::string> globs;
  absl::flat_hash_map<std::string, std::vector<const Pin*>> groups;
  for (const Pin& pin : pins) {
    const auto [group, is_new] = groups.try_emplace(NumbersAsGlob(pin.pattern));
    if (is_new) globs.push_back(group->first);
    group->second.push_back(&pin);
  }
  std::vector<Pin> folded;
  for (const std::string& glob : globs) {
    const std::vector<const Pin*>& group = groups[glob];
    std::string usual;
    if (group.size() > 1 && globs_left-- > 0 && StandsFor(glob, group, names)) {
      usual = CommonestLayout(group);
      folded.push_back({glob, usual});
    }
    for (const Pin* pin : group) {
      if (pin->layout != usual) folded.push_back(*pin);
    }
  }
  return folded;
}

void StoreSources(const ir::Function& function, const Plan& plan,
                  absl::Span<const ir::Binding> other_segments,
                  PlanFile& file) {
  const std::vector<ir::Binding> sources = NamedSources(function);
  std::vector<Pin> pins;
  file.exact_pins.clear();
  for (size_t i = 0, inputs = function.inputs.size(); i < sources.size(); ++i) {
    const auto& [name, value] =
        i < inputs ? function.inputs[i] : function.parameters[i - inputs];
    // It is never split, and a later segment might not have the name.
    if (name == ops::kStepInput) continue;
    // A pin reaches only the first source of a name.
    (name.empty() || name != sources[i].name ? file.exact_pins : pins)
        .push_back(
            {sources[i].name, LayoutToString(plan.LayoutOf(value), plan.mesh)});
  }
  pins = Fold(pins, AllNames(function, other_segments));
  std::erase_if(file.request.pins, [&](const Pin& given) {
    return other_segments.empty() ||
           std::ranges::count(pins, given.pattern, &Pin::pattern) > 0;
  });
  file.request.pins.insert(file.request.pins.end(), pins.begin(), pins.end());
}

// As the policy that needs the fewest exceptions.
void StoreRecomputed(const StepPlan& plan,
                     const std::vector<std::string>& names, PlanFile& file) {
  size_t fewest = SIZE_MAX;
  for (Recompute policy :
       {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
    const std::vector<bool> is_chosen =
        ChooseRecomputed(plan.module().function, policy);
    std::vector<std::string> chosen, also, never;
    for (size_t op = 0; op < names.size(); ++op) {
      if (is_chosen[op]) chosen.push_back(names[op]);
      if (is_chosen[op] == plan.recomputed[op]) continue;
      (is_chosen[op] ? never : also).push_back(names[op]);
    }
    if (also.size() + never.size() >= fewest) continue;
    fewest = also.size() + never.size();
    file.request.recompute = policy;
    file.recomputed.reset();
    if (policy != Recompute::kNone || !chosen.empty()) {
      file.recomputed = std::move(chosen);
    }
    file.recompute_also = std::move(also);
    file.recompute_never = std::move(never);
  }
}

}  // namespace

std::string NumbersAsGlob(std::string_view name) {
  std::string glob;
  for (char c : name) {
    if (!absl::ascii_isdigit(c)) {
      glob += c;
    } else if (!glob.ends_with('*')) {
      glob += '*';
    }
  }
  return glob;
}

PlanFile StorePlan(const StepPlan& plan, PlanFile file,
                   absl::Span<const ir::Binding> other_segments) {
  const ir::Function& function = plan.module().function;
  file.version = kPlanFileVersion;
  file.ops_fingerprint = FingerprintOps(function);
  file.recognized = ops::PatternsIn(function);
  file.input_shapes = InputShapesOf(plan.batches.prologue);
  StoreSources(function, plan.forward, other_segments, file);
  file.ops = DescribeOps(function, plan.forward);

  StepRequest& request = file.request;
  request.mesh = plan.mesh;
  request.stage_axis =
      plan.stage_axis < 0 ? "" : plan.mesh.dim_names()[plan.stage_axis];
  request.interleave = plan.interleave;
  request.microbatches = plan.batches.count;
  request.zero = plan.zero;
  const std::vector<std::string> names = OpNames(function);
  request.chunk_ends.clear();
  for (size_t op = 1; op < names.size(); ++op) {
    if (plan.op_chunks[op] != plan.op_chunks[op - 1]) {
      request.chunk_ends.push_back(names[op - 1]);
    }
  }
  if (plan.module().trains()) {
    if (!file.loss) file.loss.emplace();
    StoreRecomputed(plan, names, file);
  }
  return file;
}

ops::InputShapes InputShapesOf(const ir::Function& function) {
  ops::InputShapes shapes;
  for (const auto& [name, value] : function.inputs) {
    if (name != ops::kStepInput) shapes[name] = function.TypeOf(value).shape;
  }
  return shapes;
}

}  // namespace regatta
