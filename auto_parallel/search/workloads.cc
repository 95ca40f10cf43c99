#include "auto_parallel/search/workloads.h"

#include <algorithm>
#include <future>
#include <optional>
#include <utility>

#include "auto_parallel/step/combine.h"
#include "auto_parallel/step/layers.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/differentiate.h"

namespace regatta::search {
namespace {

// Up to this many ops at an effort of 1, each layer is planned for itself.
constexpr double kMaxUnfoldedOps = 100;

// In units of Budget, for each op.
constexpr double kSplitWork = 5;
constexpr double kWorkloadWork = 5.5;

struct Policy {
  Recompute recompute;
  std::vector<bool> recomputed;
  std::future<StepGraph> graph;
};

absl::StatusOr<std::vector<int>> NamedChunks(const ir::Module& module,
                                             StepRequest request,
                                             int64_t count) {
  request.microbatches = count;
  const auto unsplit = [&](const ir::Function& function, int /*stage_axis*/) {
    return Plan(function, request.mesh);
  };
  REGATTA_ASSIGN_OR_RETURN(StepPlan plan,
                           OutlineStep(module, request, unsplit));
  REGATTA_RETURN_IF_ERROR(CutIntoChunks(plan, request.chunk_ends));
  return std::move(plan.op_chunks);
}

}  // namespace

absl::StatusOr<std::vector<const Workload*>> Workloads::Make(int64_t count,
                                                             Budget& budget) {
  if (made_.contains(count)) return made_[count];
  const SearchOptions& options = request_.options;
  const auto ops = static_cast<double>(module_.function.ops.size());
  budget.Spend(kSplitWork * ops);
  REGATTA_ASSIGN_OR_RETURN(
      Microbatches split,
      SplitBatch(module_, count, request_.allow_batch_statistics));
  // They would take several rounds, which only training's terms count.
  if (!module_.trains() && !request_.microbatches &&
      HasCombine(split.module.function)) {
    return absl::UnimplementedError("the microbatches need each other's rows");
  }
  Microbatches& batches = batches_.emplace_back(std::move(split));
  const ir::Function& function = batches.module.function;
  REGATTA_ASSIGN_OR_RETURN(std::vector<PinnedValue> pins,
                           ResolvePins(request_.pins, function, request_.mesh));
  std::vector<int> op_chunks;
  if (!request_.chunk_ends.empty()) {
    REGATTA_ASSIGN_OR_RETURN(op_chunks, NamedChunks(module_, request_, count));
  }
  std::optional<ops::GradientGraph> gradients;
  if (module_.trains()) {
    REGATTA_ASSIGN_OR_RETURN(gradients, ops::Differentiate(batches.module));
  }
  const FunctionInfo& info =
      infos_.emplace_back(function, std::move(pins), options.input_layouts);

  const auto lower = [&](const std::vector<bool>& recomputed) {
    const Target target = options.cluster.device.target();
    return gradients
               ? StepGraph::ForTraining(batches.module, *gradients, recomputed,
                                        count, target, options.cost)
               : StepGraph::ForInference(function, target, options.cost,
                                         nullptr, count);
  };
  // Lowering takes most of the time, so the policies do it side by side.
  std::vector<Policy> policies;
  for (const Recompute policy :
       {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
    if (request_.recompute.value_or(policy) != policy) continue;
    std::vector<bool> recomputed = gradients
                                       ? ChooseRecomputed(function, policy)
                                       : std::vector<bool>(function.ops.size());
    if (std::ranges::count(policies, recomputed, &Policy::recomputed) > 0)
      continue;
    policies.push_back({policy, recomputed,
                        std::async(policies.empty() ? std::launch::deferred
                                                    : std::launch::async,
                                   lower, recomputed)});
  }

  std::vector<const Workload*>& made = made_[count];
  for (auto& [policy, recomputed, graph] : policies) {
    budget.Spend(kWorkloadWork * ops);
    Workload& workload = workloads_.emplace_back(
        info, graph.get(), options.cluster,
        /*fold=*/ops > kMaxUnfoldedOps * options.effort);
    workload.batches = &batches;
    workload.microbatches = count;
    workload.recompute = policy;
    workload.recomputed = std::move(recomputed);
    workload.op_chunks = op_chunks;
    made.push_back(&workload);
  }
  return made;
}

}  // namespace regatta::search
