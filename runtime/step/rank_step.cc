#include "runtime/step/rank_step.h"

#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/update_program.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"
#include "runtime/step/batch_io.h"
#include "runtime/step/bound_programs.h"
#include "runtime/step/combiner.h"
#include "runtime/step/rank_part.h"
#include "runtime/step/stage_links.h"
#include "runtime/step/step_memory.h"
#include "runtime/step/updater.h"

namespace regatta {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

Tensor ScaleGradient(const Tensor& held, const StepResult& result) {
  if (result.gradient_scale == 1) return held;
  std::vector<double> values = held.ToDoubles();
  for (double& value : values) value *= result.gradient_scale;
  return Tensor::FromDoubles(held.type(), values);
}

struct RankStep::Impl {
  Impl(const StepPlan& plan, RankPart own_part, std::vector<Action> own_actions,
       ops::OptimizerOptions options)
      : part(std::move(own_part)),
        actions(std::move(own_actions)),
        optimizer(std::move(options)),
        updates(part.layout, optimizer, part.stages, part.stage, part.position),
        memory(part, updates, actions,
               Updater::SizesFor(part, updates, plan.batches, optimizer)),
        tensors(part, memory, optimizer),
        io(part, memory, plan.batches) {
    if (!part.layout.trains) return;
    updater.emplace(part, memory, links, updates, plan.batches, optimizer);
  }

  absl::Status Prepare(const StepPlan& plan, const RankStepOptions& options);
  absl::Status Compile(const StepPlan& plan, const RankStepOptions& options);
  absl::Status Allocate() {
    return part.resident.Allocate(memory.scratch_bytes());
  }

  absl::StatusOr<StepResult> RunProgram(absl::Span<const Tensor> shards);
  absl::Status RunTasks();
  absl::StatusOr<StepResult> Infer(absl::Span<const Tensor> batch);
  absl::StatusOr<StepResult> Train(absl::Span<const Tensor> batch);
  absl::Status KeepNextValues();

  RankPart part;
  const std::vector<Action> actions;
  const ops::OptimizerOptions optimizer;
  const UpdatePrograms updates;
  const StepMemory memory;
  StateTensors tensors;
  const BatchIo io;
  StageLinks links;
  std::optional<Updater> updater;  // For training.

  std::vector<BoundProgram> runs;  // For each action.
  int64_t arena_bytes = 0;
  std::vector<TaskProfile> profile;
};

absl::Status RankStep::Impl::Prepare(const StepPlan& plan,
                                     const RankStepOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(links, StageLinks::Connect(part, memory, actions));
  // Compiling comes first, since it gives the size of the arena.
  const absl::Status compiled = Compile(plan, options);
  if (part.layout.is_one_program) {
    // The device has explained a shortage, and many such steps may be kept.
    REGATTA_RETURN_IF_ERROR(compiled);
    part.layout.step.function.ops = std::vector<ir::Op>();
  }
  StepBytes usage = memory.usage();
  usage.arena_bytes = part.device().arena_bytes();
  REGATTA_RETURN_IF_ERROR(ExplainShortage(compiled.ok() ? Allocate() : compiled,
                                          usage,
                                          /*is_complete=*/compiled.ok()));
  return options.weights ? tensors.Fill(options.weights) : absl::OkStatus();
}

absl::Status RankStep::Impl::Compile(const StepPlan& plan,
                                     const RankStepOptions& options) {
  ProgramBinder binder(part, memory, plan.forward, options, profile);
  runs.resize(actions.size());
  for (size_t i = 0; i < actions.size(); ++i) {
    if (actions[i].kind != Action::Kind::kRun) continue;
    REGATTA_ASSIGN_OR_RETURN(runs[i], binder.Bind(actions[i]));
  }
  if (updater) REGATTA_RETURN_IF_ERROR(updater->Compile(binder));
  arena_bytes = binder.arena_bytes();
  return absl::OkStatus();
}

absl::StatusOr<StepResult> RankStep::Impl::RunProgram(
    absl::Span<const Tensor> shards) {
  StepResult result;
  REGATTA_ASSIGN_OR_RETURN(result.shards, runs[0].Run(shards));
  if (runs[0].program) result.copy_seconds = runs[0].program->copy_seconds();
  return result;
}

absl::Status RankStep::Impl::RunTasks() {
  Communicator& world = part.device().communicator();
  std::vector<Pending> messages(actions.size() / 2);
  Combiner combiner(part, memory, links);
  for (size_t i = 0; i < actions.size(); ++i) {
    const Action& action = actions[i];
    REGATTA_RETURN_IF_ERROR(combiner.Share(action.round));
    if (action.kind == Action::Kind::kRun) {
      REGATTA_RETURN_IF_ERROR(runs[i].Run().status());
      REGATTA_RETURN_IF_ERROR(combiner.Collect(action));
    } else if (action.kind == Action::Kind::kWait) {
      REGATTA_RETURN_IF_ERROR(messages[action.message].Wait());
    } else {
      const Port port{Port::Kind::kValue, action.value, action.round};
      std::byte* const data = memory.Of(port, action.microbatch).get();
      const int64_t bytes = memory.ShardType(action.value).byte_size();
      const int peer = links.peers[action.other_stage];
      messages[action.message] = action.kind == Action::Kind::kSend
                                     ? world.Send(data, bytes, peer)
                                     : world.Receive(data, bytes, peer);
    }
  }
  return links.ShareStatistics();
}

absl::StatusOr<StepResult> RankStep::Impl::Infer(
    absl::Span<const Tensor> batch) {
  const Clock::time_point start = Clock::now();
  if (part.layout.is_one_program) {
    const std::vector<Tensor> shards = io.Shards(batch);
    const double cutting = SecondsSince(start);
    REGATTA_ASSIGN_OR_RETURN(StepResult result, RunProgram(shards));
    result.copy_seconds += cutting;
    return result;
  }
  REGATTA_RETURN_IF_ERROR(io.Upload(batch));
  StepResult result{.copy_seconds = SecondsSince(start)};
  REGATTA_RETURN_IF_ERROR(RunTasks());
  REGATTA_ASSIGN_OR_RETURN(result.shards, io.Download());
  return result;
}

absl::StatusOr<StepResult> RankStep::Impl::Train(
    absl::Span<const Tensor> batch) {
  if (!std::exchange(part.resident.is_published, false)) {
    REGATTA_RETURN_IF_ERROR(updater->Publish());
  }
  REGATTA_RETURN_IF_ERROR(io.Upload(batch));
  REGATTA_RETURN_IF_ERROR(RunTasks());
  return updater->Finish(batch);
}

// Inference writes each next value whole, so the two buffers only change roles.
absl::Status RankStep::Impl::KeepNextValues() {
  if (tensors.state().empty()) return absl::OkStatus();
  // A rank whose run has failed never arrives, so all change or none does.
  REGATTA_RETURN_IF_ERROR(part.device().host_communicator().Barrier().Wait());
  for (int index = 0; index < std::ssize(part.layout.weights); ++index) {
    const Place kept = memory.Of({StatePort::Kind::kKept, index});
    if (!kept) continue;
    std::swap(*kept.base, *memory.Of({StatePort::Kind::kWeight, index}).base);
  }
  return absl::OkStatus();
}

RankStep::RankStep(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

RankStep::~RankStep() = default;

absl::StatusOr<std::unique_ptr<RankStep>> RankStep::Create(
    const StepPlan& plan, ResidentState& resident,
    const RankStepOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(RankPart part, RankPart::Find(plan, resident));
  REGATTA_ASSIGN_OR_RETURN(
      std::vector<Action> actions,
      StageActions(part.layout, part.stages, part.stage, part.microbatches));
  auto impl = std::make_unique<Impl>(plan, std::move(part), std::move(actions),
                                     options.optimizer);
  REGATTA_RETURN_IF_ERROR(impl->Prepare(plan, options));
  return std::unique_ptr<RankStep>(new RankStep(std::move(impl)));
}

StateTensors& RankStep::tensors() { return impl_->tensors; }
const StateTensors& RankStep::tensors() const { return impl_->tensors; }

absl::Status RankStep::Start() {
  if (!impl_->updater) return absl::OkStatus();
  impl_->part.resident.is_published = true;
  return impl_->updater->Publish();
}

absl::StatusOr<StepResult> RankStep::Run(absl::Span<const Tensor> inputs,
                                         int64_t step) {
  impl_->profile.clear();
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> batch,
                           impl_->io.WithStep(inputs, step));
  // Another step may have lost the scratch block in trying to grow it.
  REGATTA_RETURN_IF_ERROR(impl_->Allocate());
  if (!impl_->updater) return impl_->Infer(batch);
  absl::StatusOr<StepResult> result = impl_->Train(batch);
  if (!absl::IsInvalidArgument(result.status())) return result;
  return absl::OutOfRangeError(result.status().message());
}

absl::StatusOr<StepResult> RankStep::RunOnShards(
    absl::Span<const Tensor> shards, int64_t step) {
  if (!impl_->part.layout.is_one_program) {
    return absl::InternalError(
        "only inference with one stage and one microbatch starts from shards");
  }
  impl_->profile.clear();
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<Tensor> all,
      impl_->io.WithStep(shards, step, /*are_shards=*/true));
  return impl_->RunProgram(all);
}

absl::StatusOr<std::vector<Tensor>> RankStep::GatherResults(
    const StepResult& result) const {
  return impl_->io.Gather(result.shards);
}

absl::Status RankStep::Update(const StepResult& result, int64_t step,
                              double learning_rate) {
  if (!impl_->updater) return impl_->KeepNextValues();
  REGATTA_RETURN_IF_ERROR(impl_->updater->Update(result, step, learning_rate));
  impl_->part.resident.is_published = true;
  return absl::OkStatus();
}

absl::StatusOr<StepResult> RankStep::Step(absl::Span<const Tensor> inputs,
                                          int64_t step, double learning_rate) {
  REGATTA_ASSIGN_OR_RETURN(StepResult result, Run(inputs, step));
  if (result.applied) {
    REGATTA_RETURN_IF_ERROR(Update(result, step, learning_rate));
  }
  return result;
}

std::vector<TaskProfile> RankStep::TakeProfile() {
  return std::exchange(impl_->profile, {});
}

StepBytes RankStep::memory() const {
  StepBytes usage = impl_->memory.usage();
  usage.arena_bytes = impl_->arena_bytes;
  return usage;
}

int64_t RankStep::flops() const {
  int64_t sum = 0;
  for (const BoundProgram& run : impl_->runs) sum += run.flops;
  return sum;
}

}  // namespace regatta
