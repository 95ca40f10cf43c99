#include "auto_parallel/plan_file/restore.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/plan_file/stored_ops.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/layers.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/base/status_macros.h"
#include "ops/import/step_input.h"

namespace regatta {
namespace {

using HeldLayouts = std::map<ir::ValueId, Layout>;

// But for the pins. The stored chunks go if the pipeline changes.
StepRequest Override(StepRequest stored, const StepRequest& given) {
  if ((given.stage_axis && given.stage_axis != stored.stage_axis) ||
      (given.interleave && given.interleave != stored.interleave) ||
      !given.chunk_ends.empty()) {
    stored.chunk_ends.clear();
  }
  if (given.stage_axis) stored.stage_axis = given.stage_axis;
  if (given.interleave) stored.interleave = given.interleave;
  if (given.microbatches) stored.microbatches = given.microbatches;
  stored.allow_batch_statistics |= given.allow_batch_statistics;
  if (given.zero) stored.zero = given.zero;
  if (given.recompute) stored.recompute = given.recompute;
  return stored;
}

bool HasSizesOf(const PlanFile& file, const ir::Function& function) {
  return std::ranges::all_of(function.inputs, [&](const ir::Binding& input) {
    const auto shape = file.input_shapes.find(input.name);
    return shape == file.input_shapes.end() ||
           shape->second == function.TypeOf(input.value).shape;
  });
}

void Hold(const HeldLayouts& layouts, Plan& plan) {
  for (const auto& [value, layout] : layouts) {
    plan.value_layouts[value] = plan.layouts.Add(layout);
  }
}

// Fills in a plan that OutlineStep began.
class Restorer {
 public:
  Restorer(const PlanFile& file, bool uses_ops, StepPlan& plan)
      : file_(file),
        plan_(plan),
        function_(plan.module().function),
        ops_(uses_ops ? absl::MakeConstSpan(file.ops)
                      : absl::Span<const StoredOps>()),
        lists_all_(file.version >= 3 && !file.ops_fingerprint.empty() &&
                   !file.ops.empty()),
        is_stale_(!uses_ops ||
                  (!file.ops_fingerprint.empty() &&
                   file.ops_fingerprint != FingerprintOps(function_))) {
    std::vector<std::string> names = OpNames(function_);
    for (size_t i = 0; i < names.size(); ++i) indices_[std::move(names[i])] = i;
  }

  absl::Status SetLayouts(absl::Span<const Pin> given,
                          absl::Span<const ir::Binding> other_segments) {
    const auto resolve = [&](absl::Span<const Pin> some) {
      return ResolveStagePins(some, function_, plan_.mesh, plan_.stage_axis,
                              other_segments);
    };
    REGATTA_ASSIGN_OR_RETURN(std::vector<PinnedValue> pins,
                             resolve(file_.request.pins));
    REGATTA_ASSIGN_OR_RETURN(const std::vector<PinnedValue> overrides,
                             resolve(given));
    REGATTA_ASSIGN_OR_RETURN(HeldLayouts held, ExactSources(pins));
    Plan& forward = plan_.forward;
    absl::Span<const StoredOps> ops = ops_;
    std::vector<StoredOps> own_ops;
    if (lists_all_) {
      // Only for later segments does Regatta itself store other pins.
      if (other_segments.empty()) AddActivations(pins, held);
      REGATTA_ASSIGN_OR_RETURN(const bool covers_all, Apply(ops, held));
      const auto is_held = [&](const ir::Binding& source) {
        return held.contains(source.value) || source.name == ops::kStepInput;
      };
      if (covers_all && std::ranges::all_of(NamedSources(function_), is_held)) {
        if (overrides.empty()) return absl::OkStatus();
        // New pins spread to the ops that only followed from the stored ones.
        const Plan followed = Propagated(pins);
        ops = own_ops = DescribeOps(function_, forward, &followed);
      }
    }
    for (const PinnedValue& pin : overrides) {
      std::erase_if(pins, [&](const auto& p) { return p.value == pin.value; });
      pins.push_back(pin);
    }
    forward = Propagated(pins);
    for (const PinnedValue& pin : overrides) {
      held.insert_or_assign(pin.value, forward.LayoutOf(pin.value));
    }
    return Apply(ops, held).status();
  }

  absl::Status SetRecomputed() {
    if (file_.recomputed && !is_stale_) {
      plan_.recomputed = ChooseRecomputed(function_, Recompute::kNone);
      REGATTA_RETURN_IF_ERROR(Mark("recomputed", *file_.recomputed, true));
    }
    REGATTA_RETURN_IF_ERROR(Mark("recompute_also", file_.recompute_also, true));
    return Mark("recompute_never", file_.recompute_never, false);
  }

  absl::Status SetChunks(const std::vector<std::string>& last_ops) {
    REGATTA_ASSIGN_OR_RETURN(std::vector<size_t> ends,
                             FindOps("chunk_ends", last_ops));
    for (size_t& end : ends) ++end;
    ends.push_back(function_.ops.size());
    if (std::ssize(ends) == plan_.chunks() &&
        std::ranges::adjacent_find(ends, std::greater_equal()) == ends.end()) {
      plan_.op_chunks = ChunksFromEnds(ends);
      return absl::OkStatus();
    }
    if (is_stale_ && std::ssize(last_ops) + 1 == plan_.chunks()) {
      return CutIntoChunks(plan_);
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "chunk_ends must name ", plan_.chunks() - 1,
        " ops in the model's order; without it, the chunks are balanced"));
  }

 private:
  Plan Propagated(absl::Span<const PinnedValue> pins) const {
    return Propagate(function_, plan_.forward.mesh, pins, {},
                     ConflictsOf(file_));
  }

  absl::StatusOr<bool> Apply(absl::Span<const StoredOps> ops,
                             const HeldLayouts& held) {
    absl::StatusOr<bool> covers_all = ApplyOps(
        function_, ops, is_stale_ ? Mismatch::kSkip : Mismatch::kRefuse,
        plan_.forward);
    Hold(held, plan_.forward);
    return covers_all;
  }

  // The next value of a weight has its name, but not always its layout.
  void AddActivations(absl::Span<const PinnedValue> pins,
                      HeldLayouts& held) const {
    absl::flat_hash_set<std::string> sources;
    for (ir::Binding& source : NamedSources(function_)) {
      sources.insert(std::move(source.name));
    }
    HeldLayouts pinned;
    for (const auto& [value, layout] : pins) pinned.emplace(value, layout);
    for (const auto* named : {&function_.outputs, &function_.activations}) {
      for (const auto& [name, value] : *named) {
        if (sources.contains(name)) pinned.erase(value);
      }
    }
    held.merge(pinned);
  }

  // Propagation may move a pin to an inner factor, but not these.
  absl::StatusOr<HeldLayouts> ExactSources(
      absl::Span<const PinnedValue> pins) const {
    HeldLayouts held;
    if (lists_all_) {
      const std::vector<int> producers = function_.Producers();
      for (const PinnedValue& pin : pins) {
        if (producers[pin.value] < 0) held.emplace(pin.value, pin.layout);
      }
    }
    absl::flat_hash_map<std::string, ir::ValueId> values;
    for (ir::Binding& source : NamedSources(function_)) {
      values.emplace(std::move(source.name), source.value);
    }
    const auto hold = [&](const Pin& pin) -> absl::Status {
      const std::string subject =
          absl::StrCat("exact tensor '", pin.pattern, "'");
      const auto found = values.find(pin.pattern);
      if (found == values.end()) {
        return absl::InvalidArgumentError(subject + " is no input or weight");
      }
      const absl::StatusOr<Layout> layout =
          ParseLayout(pin.layout, function_.TypeOf(found->second).shape,
                      plan_.forward.mesh);
      REGATTA_RETURN_IF_ERROR(Annotate(layout.status(), subject));
      if (layout->is_partial()) {
        return absl::InvalidArgumentError(subject + " cannot be partial");
      }
      held.insert_or_assign(found->second, *layout);
      return absl::OkStatus();
    };
    for (const Pin& pin : file_.exact_pins) {
      absl::Status status = hold(pin);
      if (!status.ok() && !is_stale_) return status;
    }
    return held;
  }

  absl::StatusOr<std::vector<size_t>> FindOps(
      std::string_view field, const std::vector<std::string>& names) const {
    std::vector<size_t> ops;
    for (const std::string& name : names) {
      if (const auto found = indices_.find(name); found != indices_.end()) {
        ops.push_back(found->second);
      } else if (!is_stale_) {
        return absl::InvalidArgumentError(
            absl::StrCat(field, ": the model has no op '", name, "'"));
      }
    }
    return ops;
  }

  absl::Status Mark(std::string_view field,
                    const std::vector<std::string>& names, bool is_recomputed) {
    REGATTA_ASSIGN_OR_RETURN(const auto ops, FindOps(field, names));
    for (const size_t op : ops) plan_.recomputed[op] = is_recomputed;
    return absl::OkStatus();
  }

  const PlanFile& file_;
  StepPlan& plan_;
  const ir::Function& function_;
  const absl::Span<const StoredOps> ops_;
  const bool lists_all_;  // As it was saved, it had every op's split.
  const bool is_stale_;   // It was not saved for these very ops.
  absl::flat_hash_map<std::string, size_t> indices_;  // Of the ops, by name.
};

}  // namespace

absl::Status CheckPlanIsFor(const Model& model, const PlanFile& file) {
  if (file.model_fingerprint.empty() ||
      file.model_fingerprint == model.fingerprint) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the plan was made for another model than ", model.program_path));
}

absl::StatusOr<StepPlan> RestorePlan(
    ir::Module module, const PlanFile& file, const StepRequest& given,
    absl::Span<const ir::Binding> other_segments) {
  const bool trains = module.trains();
  if (trains != file.loss.has_value()) {
    return absl::InvalidArgumentError(
        trains ? "the plan is for inference: it has no 'training'"
               : "the plan is for training");
  }
  // How best to split inference depends much on its sizes.
  const bool uses_ops = trains || HasSizesOf(file, module.function);
  const StepRequest request = Override(file.request, given);
  const auto unsplit = [&](const ir::Function& function, int stage_axis) {
    return Plan(function, StageMesh(request.mesh, stage_axis));
  };
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           OutlineStep(std::move(module), request, unsplit));
  Restorer restorer(file, uses_ops, plan);
  REGATTA_RETURN_IF_ERROR(restorer.SetLayouts(given.pins, other_segments));
  if (trains && !given.recompute) {
    REGATTA_RETURN_IF_ERROR(restorer.SetRecomputed());
  }
  REGATTA_RETURN_IF_ERROR(request.chunk_ends.empty()
                              ? CutIntoChunks(plan, given.chunk_ends)
                              : restorer.SetChunks(request.chunk_ends));
  return plan;
}

Conflicts ConflictsOf(const PlanFile& file) {
  return file.version < 3 ? Conflicts::kLargestWins : Conflicts::kLeastTraffic;
}

}  // namespace regatta
