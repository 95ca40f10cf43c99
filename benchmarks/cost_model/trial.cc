#include "benchmarks/cost_model/trial.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/search/search.h"
#include "framework/base/status_macros.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/step/rank_step.h"

namespace regatta::benchmarks {
namespace {

// Token ids below 1,024, scales of 1, and otherwise small numbers.
Tensor MakeUp(const TensorType& type) {
  Tensor tensor(type);
  uint32_t state = 1;
  for (int64_t i = 0; i < type.num_elements(); ++i) {
    state = state * 1664525 + 1013904223;
    if (type.dtype == DataType::kInt64) {
      tensor.data<int64_t>()[i] = state >> 22;
    } else {
      tensor.data<float>()[i] =
          type.rank() == 1
              ? 1
              : (std::ldexp(static_cast<float>(state), -32) - 0.5F) / 10;
    }
  }
  return tensor;
}

std::vector<Tensor> MakeUp(const ir::Function& function,
                           const std::vector<ir::Binding>& bindings) {
  std::vector<Tensor> tensors;
  for (const ir::Binding& binding : bindings) {
    tensors.push_back(MakeUp(function.TypeOf(binding.value)));
  }
  return tensors;
}

struct Inference {
  std::unique_ptr<Device> device;
  std::unique_ptr<DeviceProgram> program;
};

absl::StatusOr<LoadedTrial> LoadInference(const ir::Function& function,
                                          const Plan& plan, Communicator& world,
                                          int threads) {
  if (world.rank() >= plan.mesh.size()) {
    return LoadedTrial{[] { return absl::OkStatus(); },
                       [] { return MemoryBreakdown(); }};
  }
  REGATTA_ASSIGN_OR_RETURN(RankProgram program,
                           Partition(function, plan, world.rank()));
  const ir::Function& shards = program.function;
  const std::vector<Tensor> weights = MakeUp(shards, shards.parameters);
  std::vector<Tensor> inputs = MakeUp(shards, shards.inputs);
  const auto run =
      std::make_shared<Inference>(NewCpuDevice(world, {.threads = threads}));
  REGATTA_ASSIGN_OR_RETURN(run->program,
                           run->device->Compile(std::move(program), plan.mesh,
                                                {.parameters = [&](int index) {
                                                  return weights[index];
                                                }}));
  return LoadedTrial{[run, inputs = std::move(inputs)] {
                       return run->program->Run(inputs).status();
                     },
                     [run] {
                       const ProgramBytes bytes = run->program->bytes();
                       return MemoryBreakdown{.weights = bytes.weights,
                                              .transient = bytes.arena};
                     }};
}

struct Training {
  std::unique_ptr<Device> device;
  ResidentState resident{*device};
  std::unique_ptr<RankStep> trainer;
  std::vector<Tensor> inputs;
  int64_t steps = 0;
};

absl::StatusOr<LoadedTrial> LoadTraining(const StepPlan& plan,
                                         Communicator& world, int threads) {
  const auto run =
      std::make_shared<Training>(NewCpuDevice(world, {.threads = threads}));
  REGATTA_ASSIGN_OR_RETURN(run->trainer,
                           RankStep::Create(plan, run->resident, {}));
  RankStep& trainer = *run->trainer;
  const Ints device = plan.mesh.CoordinatesAt(world.rank());
  for (int i = 0; i < std::ssize(trainer.tensors().state()); ++i) {
    if (!trainer.tensors().Holds(i)) continue;
    const StateTensor& state = trainer.tensors().state()[i];
    const TensorType type{state.type.dtype, ShardShape(state.layout, device)};
    REGATTA_RETURN_IF_ERROR(trainer.tensors().SetShard(
        i, state.slot.empty() ? MakeUp(type) : Tensor::Full(type, 0)));
  }
  REGATTA_RETURN_IF_ERROR(trainer.Start());
  run->inputs = MakeUp(plan.batches.prologue, plan.batches.prologue.inputs);
  const auto step = [run] {
    REGATTA_ASSIGN_OR_RETURN(
        const StepResult result,
        run->trainer->Step(run->inputs, run->steps++, 1e-6));
    return result.applied ? absl::OkStatus()
                          : absl::InternalError("the loss is not finite");
  };
  return LoadedTrial{step, [run] {
                       const StepBytes used = run->trainer->memory();
                       return MemoryBreakdown{
                           used.weight_bytes, used.gradient_bytes,
                           used.optimizer_bytes, used.saved_bytes,
                           used.arena_bytes};
                     }};
}

}  // namespace

absl::StatusOr<Trial> PlanTrial(const Workload& workload,
                                const Recipe& recipe) {
  const StepRequest& strategy = recipe.strategy;
  if (workload.is_training) {
    REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                             PropagateStep(workload.module, strategy));
    return Trial{&workload, recipe.name, std::move(plan)};
  }
  const ir::Function& function = workload.module.function;
  REGATTA_ASSIGN_OR_RETURN(const auto pins,
                           ResolvePins(strategy.pins, function, strategy.mesh));
  return Trial{&workload, recipe.name,
               Propagate(function, strategy.mesh, pins)};
}

absl::StatusOr<Trial> SearchTrial(const Workload& workload,
                                  const Cluster& cluster) {
  const std::string name(kSearched);
  if (workload.is_training) {
    REGATTA_ASSIGN_OR_RETURN(SearchResult found,
                             SearchPlan(workload.module, {}, {cluster}));
    return Trial{&workload, name, std::move(found.plan)};
  }
  REGATTA_ASSIGN_OR_RETURN(
      SearchResult found,
      SearchPlan({workload.module.function},
                 {.stage_axis = "", .microbatches = 1}, {cluster}));
  return Trial{&workload, name, std::move(found.plan.forward)};
}

std::string Describe(const Trial& trial) {
  if (const Plan* plan = std::get_if<Plan>(&trial.plan)) {
    return absl::StrCat("layouts ", plan->Fingerprint());
  }
  const auto& plan = std::get<StepPlan>(trial.plan);
  return absl::StrCat(plan.chunks(), " chunks, ", plan.batches.count,
                      " microbatches, ZeRO ", plan.zero, ", ",
                      std::ranges::count(plan.recomputed, true),
                      " ops recomputed, layouts ", plan.forward.Fingerprint());
}

absl::StatusOr<CostReport> Predict(const Trial& trial, const Cluster& cluster) {
  if (const Plan* plan = std::get_if<Plan>(&trial.plan)) {
    return ReportStep(SingleStagePlan({trial.workload->module.function}, *plan),
                      cluster);
  }
  return ReportStep(std::get<StepPlan>(trial.plan), cluster);
}

absl::StatusOr<LoadedTrial> Load(const Trial& trial, Communicator& world,
                                 int threads) {
  if (const Plan* plan = std::get_if<Plan>(&trial.plan)) {
    return LoadInference(trial.workload->module.function, *plan, world,
                         threads);
  }
  return LoadTraining(std::get<StepPlan>(trial.plan), world, threads);
}

}  // namespace regatta::benchmarks
