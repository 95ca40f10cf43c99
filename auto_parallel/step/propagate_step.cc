#include "auto_parallel/step/propagate_step.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/layers.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/status_macros.h"
#include "ops/defs/flops.h"

namespace regatta {
namespace {

// The layer after each chunk's last, when chunks take layers up to `limit` and
// leave one for each chunk to come. There may be too many.
std::vector<size_t> Fill(const std::vector<double>& layers, size_t chunks,
                         double limit) {
  std::vector<size_t> ends;
  double load = layers[0];
  for (size_t i = 1; i < layers.size(); ++i) {
    if (load + layers[i] > limit || ends.size() + layers.size() - i < chunks) {
      ends.push_back(i);
      load = 0;
    }
    load += layers[i];
  }
  ends.push_back(layers.size());
  return ends;
}

absl::StatusOr<std::vector<size_t>> BalancedEnds(const ir::Function& function,
                                                 size_t chunks) {
  if (chunks == 1) return std::vector<size_t>{function.ops.size()};
  const std::vector<size_t> layer_ends = FindLayerEnds(function);
  if (layer_ends.size() < chunks) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the pipeline has ", chunks, " chunks, but the model only ",
        layer_ends.size(), " layers"));
  }
  std::vector<double> layers(layer_ends.size());
  double high = 1;
  for (size_t layer = 0, op = 0; layer < layers.size(); ++layer) {
    for (; op < layer_ends[layer]; ++op) {
      layers[layer] +=
          static_cast<double>(ops::FlopsOf(function, function.ops[op]));
    }
    high += layers[layer];
  }
  double low = *std::ranges::max_element(layers);
  while (high - low > 1e-6 * high + 1) {
    const double middle = (low + high) / 2;
    (Fill(layers, chunks, middle).size() > chunks ? low : high) = middle;
  }
  std::vector<size_t> ends = Fill(layers, chunks, high);
  for (size_t& end : ends) end = layer_ends[end - 1];
  return ends;
}

absl::StatusOr<std::vector<size_t>> NamedEnds(
    const ir::Function& function, absl::Span<const std::string> names,
    size_t chunks) {
  if (names.size() + 1 != chunks) {
    return absl::InvalidArgumentError(
        absl::StrCat("a pipeline of ", chunks, " chunks needs ", chunks - 1,
                     " chunk ends, not ", names.size()));
  }
  const std::vector<int> producers = function.Producers();
  std::vector<size_t> ends;
  for (const std::string& name : names) {
    const auto found =
        std::ranges::find(function.activations, name, &ir::Binding::name);
    if (found == function.activations.end() || producers[found->value] < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("chunk end '", name, "' names no activation"));
    }
    const size_t end = producers[found->value] + 1;
    if (!ends.empty() && end <= ends.back()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "chunk end '", name, "' does not come after the one before it"));
    }
    ends.push_back(end);
  }
  ends.push_back(function.ops.size());
  return ends;
}

}  // namespace

absl::StatusOr<std::vector<PinnedValue>> ResolveStagePins(
    absl::Span<const Pin> pins, const ir::Function& function,
    const ProcessMesh& mesh, int stage_axis,
    absl::Span<const ir::Binding> other_segments) {
  REGATTA_ASSIGN_OR_RETURN(std::vector<PinnedValue> pinned,
                           ResolvePins(pins, function, mesh, other_segments));
  for (const PinnedValue& pin : pinned) {
    for (const Axes& axes : {pin.layout.SplitAxes(), pin.layout.partial()}) {
      if (std::ranges::count(axes, stage_axis, &AxisPart::axis) > 0) {
        return absl::InvalidArgumentError(
            absl::StrCat("a pin uses axis ", mesh.dim_names()[stage_axis],
                         ", which holds the pipeline's stages"));
      }
    }
  }
  return pinned;
}

absl::StatusOr<StepPlan> OutlineStep(ir::Module module,
                                     const StepRequest& request,
                                     ForwardPlanner split) {
  constexpr int kMaxInterleave = 1024;
  const bool trains = module.trains();
  const int zero = request.zero.value_or(0);
  const int interleave = request.interleave.value_or(1);
  if (zero < 0 || zero > 3) {
    return absl::InvalidArgumentError("the ZeRO level must be from 0 to 3");
  }
  if (interleave < 1 || interleave > kMaxInterleave) {
    return absl::InvalidArgumentError(
        absl::StrCat("the interleaving must be from 1 to ", kMaxInterleave));
  }
  int stage_axis = -1;
  if (const std::string name = request.stage_axis.value_or(""); !name.empty()) {
    REGATTA_ASSIGN_OR_RETURN(stage_axis, request.mesh.FindAxis(name));
  }
  REGATTA_ASSIGN_OR_RETURN(
      Microbatches batches,
      SplitBatch(std::move(module), request.microbatches.value_or(1),
                 request.allow_batch_statistics));
  const ir::Function& function = batches.module.function;
  REGATTA_ASSIGN_OR_RETURN(Plan forward, split(function, stage_axis));
  std::vector<bool> recomputed =
      trains ? ChooseRecomputed(function,
                                request.recompute.value_or(Recompute::kNone))
             : std::vector<bool>(function.ops.size());
  return StepPlan{.batches = std::move(batches),
                  .mesh = request.mesh,
                  .stage_axis = stage_axis,
                  .forward = std::move(forward),
                  .interleave = interleave,
                  .recomputed = std::move(recomputed),
                  .zero = trains ? zero : 0};
}

absl::Status CutIntoChunks(StepPlan& plan, absl::Span<const std::string> ends) {
  const ir::Function& function = plan.module().function;
  REGATTA_ASSIGN_OR_RETURN(const std::vector<size_t> op_ends,
                           ends.empty()
                               ? BalancedEnds(function, plan.chunks())
                               : NamedEnds(function, ends, plan.chunks()));
  plan.op_chunks = ChunksFromEnds(op_ends);
  return absl::OkStatus();
}

absl::StatusOr<StepPlan> PropagateStep(ir::Module module,
                                       const StepRequest& request) {
  const auto propagate = [&](const ir::Function& function,
                             int stage_axis) -> absl::StatusOr<Plan> {
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<PinnedValue> pins,
        ResolveStagePins(request.pins, function, request.mesh, stage_axis));
    return Propagate(function, StageMesh(request.mesh, stage_axis), pins);
  };
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           OutlineStep(std::move(module), request, propagate));
  REGATTA_RETURN_IF_ERROR(CutIntoChunks(plan, request.chunk_ends));
  return plan;
}

absl::StatusOr<StepPlan> ReferencePlan(ir::Module module,
                                       const StepPlan& plan) {
  StepRequest request;
  REGATTA_ASSIGN_OR_RETURN(request.mesh, ProcessMesh::Create({1}));
  if (!SplitBatch(module, plan.batches.count).ok()) {
    request.microbatches = plan.batches.count;
    request.allow_batch_statistics = true;
  }
  return PropagateStep(std::move(module), request);
}

}  // namespace regatta
