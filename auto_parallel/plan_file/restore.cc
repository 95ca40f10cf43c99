#include "auto_parallel/plan_file/restore.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/plan_file/details.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/layers.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/import_loss.h"
#include "ops/passes/precision.h"

namespace regatta {
namespace {

std::vector<Pin> Joined(std::vector<Pin> first, absl::Span<const Pin> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class OpIndex {
 public:
  explicit OpIndex(const ir::Function& function) {
    std::vector<std::string> names = OpNames(function);
    for (size_t i = 0; i < names.size(); ++i) ops_[std::move(names[i])] = i;
  }

  absl::StatusOr<std::vector<size_t>> Find(
      std::string_view field, const std::vector<std::string>& names) const {
    std::vector<size_t> indices;
    for (const std::string& name : names) {
      const auto found = ops_.find(name);
      if (found == ops_.end()) {
        return absl::InvalidArgumentError(
            absl::StrCat(field, ": the model has no op '", name, "'"));
      }
      indices.push_back(found->second);
    }
    return indices;
  }

 private:
  absl::flat_hash_map<std::string, size_t> ops_;
};

absl::Status SetChunksAndRecomputed(const StoredTraining& stored,
                                    StepPlan& plan) {
  const ir::Function& function = plan.batches.module.function;
  const OpIndex ops(function);
  REGATTA_ASSIGN_OR_RETURN(const auto also,
                           ops.Find("recompute_also", stored.recompute_also));
  REGATTA_ASSIGN_OR_RETURN(const auto never,
                           ops.Find("recompute_never", stored.recompute_never));
  for (size_t op : also) plan.recomputed[op] = true;
  for (size_t op : never) plan.recomputed[op] = false;
  if (stored.chunk_ends.empty()) return absl::OkStatus();

  REGATTA_ASSIGN_OR_RETURN(std::vector<size_t> ends,
                           ops.Find("chunk_ends", stored.chunk_ends));
  for (size_t& end : ends) ++end;
  ends.push_back(function.ops.size());
  if (std::ssize(ends) != plan.chunks() ||
      std::ranges::adjacent_find(ends, std::greater_equal()) != ends.end()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "chunk_ends must name ", plan.chunks() - 1,
        " ops in the model's order; without it, the chunks are balanced"));
  }
  plan.op_chunks = ChunksFromEnds(ends);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPlanIsFor(const Model& model, const PlanFile& stored) {
  if (stored.model_fingerprint.empty() ||
      stored.model_fingerprint == model.fingerprint) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the plan was made for another model than ", model.program_path));
}

absl::StatusOr<ops::InputShapes> WithBatch(const Model& model,
                                           ops::InputShapes shapes,
                                           int64_t batch) {
  if (batch == 0) return shapes;
  bool has_batch = false;
  for (const ModelTensor& input : model.inputs) {
    const Shape& declared = input.type.shape;
    if (declared.empty()) continue;
    has_batch |= declared[0] == kUnknownSize || declared[0] == batch;
    if (declared[0] != kUnknownSize) continue;
    if (shapes.contains(input.name) ||
        std::ranges::count(declared, kUnknownSize) == 1) {
      Shape& shape = shapes.try_emplace(input.name, declared).first->second;
      if (!shape.empty()) shape[0] = batch;
    }
  }
  if (has_batch) return shapes;
  return absl::InvalidArgumentError(absl::StrCat(
      "the batch cannot be ", batch, ": ", model.program_path,
      " fixes its inputs' sizes; export it with that batch, or an open one"));
}

absl::StatusOr<ir::Module> ImportStoredLoss(const Model& model,
                                            const PlanFile& stored) {
  REGATTA_RETURN_IF_ERROR(CheckPlanIsFor(model, stored));
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes shapes,
                           WithBatch(model, stored.input_shapes, stored.batch));
  REGATTA_ASSIGN_OR_RETURN(
      ops::ImportedLoss imported,
      ops::ImportLoss(model, shapes,
                      stored.training.value_or(StoredTraining()).loss));
  if (stored.dtype != DataType::kFloat32) {
    REGATTA_RETURN_IF_ERROR(ops::LowerPrecision(
        imported.module.function,
        {.dtype = stored.dtype, .retype_parameters = true}));
  }
  return std::move(imported.module);
}

std::vector<ir::Binding> NamesInAllStages(const Model& model) {
  std::vector<ir::Binding> names;
  for (const VarDesc& var : model.program.block(0).vars()) {
    names.push_back({var.name()});
  }
  for (const ModelTensor& output : model.outputs) {
    names.push_back({output.name});
  }
  return names;
}

absl::StatusOr<Plan> RestoreInference(
    const ir::Function& function, const PlanFile& stored,
    absl::Span<const Pin> pins, absl::Span<const ir::Binding> other_segments) {
  if (stored.training) {
    return absl::InvalidArgumentError("the plan is for training");
  }
  REGATTA_ASSIGN_OR_RETURN(const std::vector<PinnedValue> all,
                           ResolvePins(Joined(stored.pins, pins), function,
                                       stored.mesh, other_segments));
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<PinnedValue> kept,
      ResolvePins(pins, function, stored.mesh, other_segments));
  Plan plan = Propagate(function, stored.mesh, all);
  REGATTA_RETURN_IF_ERROR(ApplyDetails(function, stored.details, kept, plan));
  return plan;
}

absl::StatusOr<StepPlan> RestoreTraining(ir::Module module,
                                         const PlanFile& stored,
                                         absl::Span<const Pin> pins) {
  if (!stored.training) {
    return absl::InvalidArgumentError(
        "the plan is for inference: it has no 'training'");
  }
  const StoredTraining& training = *stored.training;
  // Balancing can fail where the stored ends, which may be any ops, do not.
  const auto complete =
      training.chunk_ends.empty() ? PropagateStep : PlanAllButChunks;
  REGATTA_ASSIGN_OR_RETURN(
      StepPlan plan,
      complete(std::move(module),
               {.mesh = stored.mesh,
                .pins = Joined(stored.pins, pins),
                .stage_axis = training.stage_axis,
                .interleave = training.interleave,
                .microbatches = training.microbatches,
                .allow_batch_statistics = training.allow_batch_statistics,
                .zero = training.zero,
                .recompute = training.recompute}));
  const ir::Function& function = plan.batches.module.function;
  REGATTA_ASSIGN_OR_RETURN(const std::vector<PinnedValue> kept,
                           ResolvePins(pins, function, stored.mesh));
  REGATTA_RETURN_IF_ERROR(
      ApplyDetails(function, stored.details, kept, plan.forward));
  REGATTA_RETURN_IF_ERROR(SetChunksAndRecomputed(training, plan));
  return plan;
}

}  // namespace regatta
