#include "auto_parallel/search/workloads.h"

#include <algorithm>
#include <string>
#include <utility>

#include "auto_parallel/step/layers.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/differentiate.h"

namespace regatta::search {
namespace {

// Up to this many ops at an effort of 1, each layer is planned for itself.
constexpr double kMaxUnfoldedOps = 100;

// For each op.
constexpr double kSplitWork = 5;
constexpr double kWorkloadWork = 5.5;

absl::StatusOr<std::vector<int>> NamedChunks(const ir::Module& graph,
                                             const TrainingRequest& request,
                                             int64_t count) {
  if (request.chunk_ends.empty()) return std::vector<int>();
  REGATTA_ASSIGN_OR_RETURN(
      StepPlan plan,
      PropagateStep(
          graph, {.mesh = request.options.mesh.value_or(ProcessMesh()),
                  .stage_axis = request.stage_axis.value_or(""),
                  .interleave = request.interleave.value_or(1),
                  .chunk_ends = request.chunk_ends,
                  .microbatches = count,
                  .allow_batch_statistics = request.allow_batch_statistics}));
  return std::move(plan.op_chunks);
}

}  // namespace

Workloads::Workloads(const ir::Function& function,
                     const InferenceRequest& request)
    : function_(function),
      request_{.options = request.options,
               .stage_axis = "",
               .microbatches = 1,
               .zero = 0} {
  outlines_.emplace_back(function, request.pins, request.input_layouts);
}

Workloads::Workloads(const ir::Module& graph, TrainingRequest request)
    : function_(graph.function), graph_(&graph), request_(std::move(request)) {}

std::vector<int64_t> Workloads::Counts() const {
  if (request_.microbatches) return {*request_.microbatches};
  const Shape batch = BatchShape(function_);
  return Divisors(batch.empty() ? 1 : batch[0]);
}

bool Workloads::Folds() const {
  return static_cast<double>(function_.ops.size()) >
         kMaxUnfoldedOps * request_.options.effort;
}

absl::StatusOr<std::vector<const Workload*>> Workloads::Make(int64_t count,
                                                             Budget& budget) {
  const SearchOptions& options = request_.options;
  const auto ops = static_cast<double>(function_.ops.size());
  if (graph_ == nullptr) {
    budget.Spend(kWorkloadWork * ops);
    return std::vector<const Workload*>{&workloads_.emplace_back(
        outlines_[0],
        StepGraph::ForInference(function_, options.cluster.device.target(),
                                options.cost),
        options.cluster, Folds())};
  }

  budget.Spend(kSplitWork * ops);
  REGATTA_ASSIGN_OR_RETURN(
      Microbatches split,
      SplitBatch(*graph_, count, request_.allow_batch_statistics));
  const Microbatches& batches = batches_.emplace_back(std::move(split));
  const ir::Function& function = batches.module.function;
  REGATTA_ASSIGN_OR_RETURN(std::vector<PinnedValue> pins,
                           ResolvePins(request_.pins, function,
                                       options.mesh.value_or(ProcessMesh())));
  REGATTA_ASSIGN_OR_RETURN(const std::vector<int> op_chunks,
                           NamedChunks(*graph_, request_, count));
  REGATTA_ASSIGN_OR_RETURN(const ops::GradientGraph gradients,
                           ops::Differentiate(batches.module));
  const Outline& outline =
      outlines_.emplace_back(function, std::move(pins), std::vector<Layout>());

  std::vector<const Workload*> made;
  for (const Recompute policy :
       {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
    if (request_.recompute.value_or(policy) != policy) continue;
    std::vector<bool> recomputed = ChooseRecomputed(function, policy);
    if (std::ranges::count(made, recomputed, &Workload::recomputed) > 0)
      continue;
    budget.Spend(kWorkloadWork * ops);
    Workload& workload = workloads_.emplace_back(
        outline,
        StepGraph::ForTraining(batches.module, gradients, recomputed, count,
                               options.cluster.device.target(), options.cost),
        options.cluster, Folds());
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
