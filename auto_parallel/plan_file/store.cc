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
#include "auto_parallel/plan_file/details.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/layers.h"
#include "framework/base/status_macros.h"
#include "ops/import/step_input.h"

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

// Adds to the pins of `stored`, and sets its details.
absl::Status StoreLayouts(const ir::Function& function, const Plan& plan,
                          absl::Span<const ir::Binding> other_segments,
                          PlanFile& stored) {
  const auto pin_of = [&](const ir::Binding& source) {
    return Pin{source.name,
               LayoutToString(plan.LayoutOf(source.value), plan.mesh)};
  };
  const std::vector<ir::Binding> sources = NamedSources(function);
  const std::vector<Pin> given = std::move(stored.pins);
  const Names names = AllNames(function, other_segments);
  // A pin reaches only the first source of a name, and may be moved to an inner
  // factor. Sources for which that matters are stored as exact.
  std::vector<bool> is_exact(sources.size());
  for (size_t i = 0, inputs = function.inputs.size(); i < sources.size(); ++i) {
    const ir::Binding& original =
        i < inputs ? function.inputs[i] : function.parameters[i - inputs];
    is_exact[i] = original.name.empty() || sources[i].name != original.name;
  }
  while (true) {
    std::vector<Pin> pins;
    stored.details.sources.clear();
    for (size_t i = 0; i < sources.size(); ++i) {
      // It is never split, and a later stage might not have the name.
      if (sources[i].name == ops::kStepInput) continue;
      (is_exact[i] ? stored.details.sources : pins)
          .push_back(pin_of(sources[i]));
    }
    stored.pins = given;
    for (Pin& pin : Fold(pins, names)) stored.pins.push_back(std::move(pin));
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<PinnedValue> pinned,
        ResolvePins(stored.pins, function, plan.mesh, other_segments));
    const Plan base = Propagate(function, plan.mesh, pinned);
    bool is_settled = true;
    for (size_t i = 0; i < sources.size(); ++i) {
      const ir::ValueId value = sources[i].value;
      if (is_exact[i] || base.LayoutOf(value) == plan.LayoutOf(value)) continue;
      is_exact[i] = true;
      is_settled = false;
    }
    if (is_settled) {
      stored.details.ops = OpsThatDiffer(function, plan, base);
      return absl::OkStatus();
    }
  }
}

// As the policy that needs the fewest exceptions.
void StoreRecomputed(const StepPlan& plan,
                     const std::vector<std::string>& names,
                     StoredTraining& stored) {
  size_t fewest = SIZE_MAX;
  for (Recompute policy :
       {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
    const std::vector<bool> chosen =
        ChooseRecomputed(plan.batches.module.function, policy);
    std::vector<std::string> also, never;
    for (size_t op = 0; op < names.size(); ++op) {
      if (chosen[op] == plan.recomputed[op]) continue;
      (chosen[op] ? never : also).push_back(names[op]);
    }
    if (also.size() + never.size() >= fewest) continue;
    fewest = also.size() + never.size();
    stored.recompute = policy;
    stored.recompute_also = std::move(also);
    stored.recompute_never = std::move(never);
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

absl::StatusOr<PlanFile> StoreInference(
    const ir::Function& function, const Plan& plan, PlanFile step,
    absl::Span<const ir::Binding> other_segments) {
  step.mesh = plan.mesh;
  step.training.reset();
  step.batch = 0;
  step.input_shapes.clear();
  for (const ir::Binding& input : function.inputs) {
    if (input.name == ops::kStepInput) continue;
    step.input_shapes[input.name] = function.TypeOf(input.value).shape;
  }
  if (other_segments.empty()) step.pins.clear();
  REGATTA_RETURN_IF_ERROR(StoreLayouts(function, plan, other_segments, step));
  return step;
}

absl::StatusOr<PlanFile> StoreTraining(const StepPlan& plan, PlanFile step) {
  const ir::Function& function = plan.batches.module.function;
  step.mesh = plan.mesh;
  step.batch = 0;
  step.input_shapes.clear();
  const ir::Function& whole_batch = plan.batches.prologue;
  for (const ir::Binding& input : whole_batch.inputs) {
    if (input.name == ops::kStepInput) continue;
    step.input_shapes[input.name] = whole_batch.TypeOf(input.value).shape;
  }
  step.pins.clear();
  REGATTA_RETURN_IF_ERROR(StoreLayouts(function, plan.forward, {}, step));

  StoredTraining& training =
      step.training ? *step.training : step.training.emplace();
  training.stage_axis =
      plan.stage_axis < 0 ? "" : plan.mesh.dim_names()[plan.stage_axis];
  training.interleave = plan.interleave;
  training.microbatches = plan.batches.count;
  training.zero = plan.zero;
  const std::vector<std::string> names = OpNames(function);
  training.chunk_ends.clear();
  for (size_t op = 1; op < names.size(); ++op) {
    if (plan.op_chunks[op] != plan.op_chunks[op - 1]) {
      training.chunk_ends.push_back(names[op - 1]);
    }
  }
  StoreRecomputed(plan, names, training);
  return step;
}

}  // namespace regatta
