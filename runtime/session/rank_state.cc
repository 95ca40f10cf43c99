#include "runtime/session/rank_state.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/base/status_macros.h"
#include "ir/passes/fingerprint.h"
#include "ops/collective/in_process.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/session/loaded_model.h"
#include "runtime/session/same_model.h"
#include "runtime/session/saved_weights.h"
#include "runtime/step/whole_tensor.h"
#include "runtime/transfer/transfer.h"

namespace regatta {
namespace {

// Gives the shards that a run starts with.
class ShardSource {
 public:
  // `checkpoint` is null for a new run.
  ShardSource(const LoadedModel& model, const ir::Module& module,
              CheckpointReader* checkpoint)
      : model_(model),
        module_(module),
        load_(model.ParametersOf(module.function)),
        checkpoint_(checkpoint) {
    const ir::Function& function = module.function;
    for (int i = 0; i < std::ssize(function.parameters); ++i) {
      parameters_[function.parameters[i].name] = i;
    }
  }

  absl::StatusOr<Tensor> Read(const StateTensor& tensor,
                              const Selection& selection) {
    if (checkpoint_ != nullptr && tensor.changes && !WasLeftOut(tensor)) {
      return checkpoint_->Read(tensor.parameter, tensor.slot, tensor.type,
                               selection);
    }
    if (!tensor.slot.empty()) {
      return Tensor::Full({tensor.type.dtype, SelectionShape(selection)}, 0);
    }
    // A buffer that the step only writes is no parameter of the function.
    const auto index = parameters_.find(tensor.parameter);
    REGATTA_ASSIGN_OR_RETURN(const Tensor whole,
                             index != parameters_.end()
                                 ? load_(index->second)
                                 : model_.weights().Find(tensor.parameter));
    return Select(whole, selection);
  }

 private:
  // A checkpoint lacks what its run never changed: a count of skipped steps, a
  // buffer, or an empty weight that its plan folded away.
  bool WasLeftOut(const StateTensor& tensor) const {
    const bool is_optional = tensor.slot == kSkippedStepsSlot ||
                             !module_.trainable.contains(tensor.parameter) ||
                             tensor.type.num_elements() == 0;
    return is_optional &&
           std::ranges::none_of(checkpoint_->manifest().tensors,
                                [&](const StoredTensor& stored) {
                                  return stored.slot == tensor.slot &&
                                         stored.parameter == tensor.parameter;
                                });
  }

  const LoadedModel& model_;
  const ir::Module& module_;
  ParameterLoader load_;
  CheckpointReader* checkpoint_;
  absl::flat_hash_map<std::string_view, int> parameters_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RankState>> RankState::Load(
    const TrainingJob& job, const WorkerContext& context) {
  Communicator& world = context.communicator;
  REGATTA_ASSIGN_OR_RETURN(
      const LoadedModel model,
      OpenOnRanks(job.model_path, job.model_fingerprint, world));
  REGATTA_ASSIGN_OR_RETURN(PlannedStep planned,
                           PlanStep(model.model(), job.shapes, job.step));
  // Ranks on several machines may be different builds of Regatta.
  REGATTA_RETURN_IF_ERROR(RequireSameOnAllRanks(
      world, "training plan",
      absl::StrCat(ir::Fingerprint(planned.plan.batches.module.function), "-",
                   planned.plan.forward.Fingerprint())));
  std::unique_ptr<RankState> state(
      new RankState(world, std::move(planned.plan)));
  DeviceOptions device = job.device;
  device.threads = context.threads;
  REGATTA_ASSIGN_OR_RETURN(state->device_, OpenDevice(world, device));
  REGATTA_RETURN_IF_ERROR(state->Start(model, job));
  if (job.check_tolerance && world.rank() == 0) {
    REGATTA_RETURN_IF_ERROR(
        Annotate(state->StartReference(model, job, context.threads),
                 "the unsplit run for the check"));
  }
  return state;
}

absl::Status RankState::Start(const LoadedModel& model,
                              const TrainingJob& job) {
  optimizer_ = job.optimizer;
  tolerance_ = job.check_tolerance.value_or(0);
  REGATTA_ASSIGN_OR_RETURN(
      trainer_,
      RankStep::Create(plan_, resident_.emplace(*device_),
                       {.optimizer = optimizer_, .profile = job.profile}));
  REGATTA_RETURN_IF_ERROR(Fill(model, job.checkpoint));
  REGATTA_RETURN_IF_ERROR(model.weights().CheckUnchanged());
  return trainer_->Start();
}

absl::Status RankState::StartReference(const LoadedModel& model,
                                       const TrainingJob& job, int threads) {
  REGATTA_ASSIGN_OR_RETURN(
      ops::ImportedLoss loss,
      ImportStep(model.model(), job.shapes, {.loss = job.step.loss}));
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           ReferencePlan(std::move(loss.module), plan_));
  solo_ = MakeSoloCommunicator();
  reference_.reset(new RankState(*solo_, std::move(plan)));
  reference_->device_ =
      NewCpuDevice(*solo_, {.threads = threads, .fuse = false});
  return reference_->Start(model, job);
}

absl::StatusOr<CheckedStep> RankState::Step(absl::Span<const Tensor> inputs,
                                            int64_t step, double rate,
                                            StepMode mode) {
  if (mode == StepMode::kChecked) {
    RankStep* const reference =
        reference_ ? reference_->trainer_.get() : nullptr;
    return StepCheck{*trainer_, plan_,     optimizer_,
                     world_,    reference, tolerance_}
        .Step(inputs, step, rate);
  }
  if (mode == StepMode::kWhole) reference_ = nullptr;
  REGATTA_ASSIGN_OR_RETURN(StepResult result,
                           mode == StepMode::kWhole
                               ? trainer_->Step(inputs, step, rate)
                               : trainer_->Run(inputs, step));
  return CheckedStep{std::move(result)};
}

absl::Status RankState::Fill(const LoadedModel& model,
                             const std::string& checkpoint) {
  std::optional<CheckpointReader> reader;
  if (!checkpoint.empty()) {
    REGATTA_ASSIGN_OR_RETURN(reader, CheckpointReader::Open(checkpoint));
  }
  ShardSource source(model, plan_.batches.module, reader ? &*reader : nullptr);
  REGATTA_ASSIGN_OR_RETURN(const int64_t position,
                           plan_.mesh.FindPosition(world_.rank()));
  const Ints device = plan_.mesh.CoordinatesAt(position);
  for (int index = 0; index < std::ssize(trainer_->tensors().state());
       ++index) {
    if (!trainer_->tensors().Holds(index)) continue;
    const StateTensor& tensor = trainer_->tensors().state()[index];
    REGATTA_ASSIGN_OR_RETURN(
        const Tensor shard,
        source.Read(tensor, ShardSelection(tensor.layout, device)));
    REGATTA_RETURN_IF_ERROR(trainer_->tensors().SetShard(index, shard));
  }
  return absl::OkStatus();
}

absl::Status RankState::Save(const std::string& checkpoint,
                             const RunRecord& run) {
  std::vector<HeldTensor> held;
  std::vector<int> indices;
  for (int index = 0; index < std::ssize(trainer_->tensors().state());
       ++index) {
    const StateTensor& tensor = trainer_->tensors().state()[index];
    if (!tensor.changes) continue;
    held.push_back({tensor.parameter, tensor.slot, tensor.type.dtype,
                    tensor.layout, HoldersOf(tensor, plan_)});
    indices.push_back(index);
  }
  const auto get_shard = [&](size_t i) -> absl::StatusOr<Tensor> {
    REGATTA_ASSIGN_OR_RETURN(Tensor shard,
                             trainer_->tensors().GetShard(indices[i]));
    // A buffer may hold infinities, as a running minimum does at first.
    if (plan_.batches.module.trainable.contains(held[i].parameter)) {
      REGATTA_RETURN_IF_ERROR(
          CheckFinite(shard, DescribeTensor(held[i].parameter, held[i].slot)));
    }
    return shard;
  };
  return WriteCheckpoint(checkpoint, run, held, plan_.mesh, get_shard, world_);
}

absl::StatusOr<std::vector<Tensor>> RankState::Gather(
    const std::string& parameter, const std::string& slot) {
  const bool is_frozen = slot == kFrozenSlot;
  const int index = trainer_->tensors().Find(parameter, is_frozen ? "" : slot);
  if (index < 0) return std::vector<Tensor>();
  const StateTensor* const tensor = &trainer_->tensors().all()[index];
  if (tensor->changes == is_frozen || tensor->stages.empty()) {
    return std::vector<Tensor>();
  }

  const ProcessMesh stage =
      plan_.stage_axis < 0
          ? plan_.mesh
          : StageMesh(plan_.mesh, plan_.stage_axis, tensor->stages[0]);
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh root, ProcessMesh::Create({1}));
  REGATTA_ASSIGN_OR_RETURN(
      Transfer transfer,
      Transfer::CreateBetween(tensor->layout, stage,
                              Layout::Replicated(tensor->type.shape), root,
                              tensor->type.dtype, world_));
  const absl::StatusOr<Tensor> shard = stage.FindPosition(world_.rank()).ok()
                                           ? trainer_->tensors().GetShard(index)
                                           : Tensor(transfer.input_type());
  REGATTA_RETURN_IF_ERROR(shard.status());
  REGATTA_ASSIGN_OR_RETURN(Tensor whole, transfer.Run(*shard));
  return std::vector<Tensor>{std::move(whole)};
}

}  // namespace regatta
