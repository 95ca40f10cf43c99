#include "auto_parallel/search/explore.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/search/bound/frontier.h"
#include "auto_parallel/search/check_request.h"
#include "auto_parallel/search/openings.h"
#include "auto_parallel/search/starts.h"
#include "auto_parallel/search/trial.h"
#include "auto_parallel/search/workloads.h"
#include "auto_parallel/step/layers.h"
#include "framework/base/status_macros.h"
#include "framework/base/stop.h"
#include "ops/defs/flops.h"

namespace regatta::search {
namespace {

// More devices are worth more planning, so the budget grows as a power of them,
// until planning would take too long.
constexpr double kWorkForOneDevice = 110e3;
constexpr double kWorkExponent = 0.6;
constexpr int64_t kDevicesForMostWork = 512;

// Splitting the batch in each way has a budget of its own.
constexpr double kWorkForWorkloads = 2.2e6;

// The share of the budget that may be gone at the end of each phase.
constexpr double kForBounds = 0.5;
constexpr double kForRecipes = 0.62;

// What the baselines' recipes may take on top, as a share of the budget.
constexpr double kForBaselines = 2;

// Each op also brings enough to be priced a few times.
double WorkFor(int64_t devices, const ir::Function& function) {
  constexpr double kWorkForEachOp = 20;
  return kWorkForOneDevice *
             std::pow(std::min(devices, kDevicesForMostWork), kWorkExponent) +
         kWorkForEachOp * static_cast<double>(function.ops.size());
}

class Explorer {
 public:
  Explorer(Workloads& workloads, const Aim& aim)
      : workloads_(workloads),
        request_(workloads.request()),
        options_(request_.options),
        aim_(aim),
        devices_(options_.mesh ? options_.mesh->size()
                               : options_.cluster.devices),
        memory_limit_(options_.memory_limit.value_or(
            options_.cluster.device.memory_bytes)),
        budget_(aim.baseline ? kNever
                             : options_.effort *
                                   WorkFor(devices_, workloads.function())),
        contest_(memory_limit_),
        frontier_(request_, contest_.limit(), budget_),
        starts_(request_, aim.baseline.has_value(), frontier_, contest_,
                budget_) {}

  absl::StatusOr<PricedPlan> Run() {
    REGATTA_RETURN_IF_ERROR(AddBranches());
    if (!aim_.baseline && !aim_.is_any_fit) RaiseBounds();
    OpenBranches();
    if (aim_.baseline) {
      starts_.TakeBest();
    } else {
      starts_.TakeAll(aim_.is_any_fit);
    }
    return *std::move(contest_.best());
  }

  SearchSummary Summarize(const PricedPlan& plan) const {
    const double seconds = plan.price.step_seconds;
    SearchSummary summary{
        .price = plan.price,
        .memory_limit = memory_limit_,
        .fits = plan.price.peak_bytes_per_device <= memory_limit_};
    if (aim_.baseline) return summary;
    summary.is_exact = starts_.IsSolved(plan.setting);
    summary.lower_bound_seconds = frontier_.Lowest() * (1 - 1e-9);
    // One device has only one plan.
    if (!summary.fits ||
        (devices_ == 1 && frontier_.branches().size() == 1 && request_.zero)) {
      summary.lower_bound_seconds = seconds;
    }
    if (seconds > 0)
      summary.gap = std::max(0.0, 1 - summary.lower_bound_seconds / seconds);
    return summary;
  }

 private:
  bool IsDone() const { return aim_.is_any_fit && contest_.fits(); }

  // What no plan can beat, whatever its microbatches.
  double ForwardFlopSeconds() const {
    const ir::Function& function = workloads_.function();
    const std::vector<bool> is_activation = FindActivations(function);
    double flops = 0;
    for (const ir::Op& op : function.ops) {
      if (op.type != "matmul" || !is_activation[op.outputs[0]]) continue;
      flops += static_cast<double>(ops::FlopsOf(function, op));
    }
    const DeviceSpec& device = options_.cluster.device;
    return flops / static_cast<double>(devices_) /
           std::max(device.float16_flops, device.float32_flops);
  }

  absl::Status AddBranches() {
    std::vector<const Workload*> all;
    std::vector<int64_t> counts = workloads_.Counts();
    if (aim_.baseline && aim_.baseline != Baseline::kMegatron) {
      // These split only rows, and gain nothing once each device has one.
      const int64_t rows = counts.back();
      const auto last = std::ranges::find_if(
          counts, [&](int64_t count) { return rows / count <= devices_; });
      counts.erase(last + 1, counts.end());
    }
    // If work runs out, the two ends are the quickest and the leanest.
    if (counts.size() > 2)
      std::rotate(counts.begin() + 1, counts.end() - 1, counts.end());
    Budget budget(aim_.baseline ? kNever : kWorkForWorkloads * options_.effort);
    for (const int64_t count : counts) {
      if (!budget.Allows(0) && frontier_.Lowest() < kNever) {
        frontier_.AddUnexplored(ForwardFlopSeconds());
        break;
      }
      const auto made = workloads_.Make(count, budget);
      if (!made.ok()) {
        // Only more microbatches than one can be refused for their number.
        if (count == counts[0]) return made.status();
        continue;
      }
      for (const Workload* workload : *made) {
        all.push_back(workload);
        AddStagings(*workload, /*any_count=*/false);
      }
    }
    if (frontier_.branches().empty()) {
      for (const Workload* workload : all) {
        AddStagings(*workload, /*any_count=*/true);
      }
    }
    if (!frontier_.branches().empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no such pipeline: it needs an axis that no pin uses, and no "
        "more chunks than the model's ",
        all.back()->folding.layers.size(), " layers"));
  }

  void AddStagings(const Workload& workload, bool any_count) {
    for (Staging& staging : ListStagings(workload, request_, any_count)) {
      frontier_.Add(workload, std::move(staging));
    }
  }

  // A branch that its bound cannot rule out is opened, for a plan to rule out
  // others with. The first has the lowest bound, so its plan is also improved.
  void RaiseBounds() {
    while (Allows(kForBounds)) {
      const Frontier::Step step =
          frontier_.Raise(kCloseEnough * contest_.seconds());
      if (step.branch < 0) return;
      if (!step.is_final) continue;
      starts_.Open(step.branch, std::nullopt);
      if (starts_.descents() > 0 || !contest_.fits()) continue;
      const double before = budget_.spent();
      starts_.TakeBest();
      early_work_ = budget_.spent() - before;
    }
  }

  bool Allows(double share) const {
    return budget_.Allows(-early_work_, share);
  }

  void OpenBranches() {
    if (aim_.baseline) frontier_.CountAllCompute();
    const std::vector<double> bounds = frontier_.BranchBounds();
    std::vector<int> order(bounds.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {},
                             [&](int branch) { return bounds[branch]; });
    // Past their share of the budget, only the baselines' recipes are tried, on
    // a budget of their own, so that no baseline is better for lack of work.
    double more_work = 0;
    for (const int branch : order) {
      if (bounds[branch] >= contest_.seconds() || IsDone() ||
          more_work > kForBaselines * budget_.units() ||
          (StopRequested() && contest_.best())) {
        break;
      }
      if (Allows(kForRecipes)) {
        starts_.Open(branch, aim_.baseline);
        continue;
      }
      const double before = budget_.spent();
      starts_.Open(branch, Baseline::kMegatron);
      more_work += budget_.spent() - before;
      budget_.Spend(before - budget_.spent());
    }
    std::ranges::stable_sort(order, {}, [&](int branch) {
      return frontier_.branches()[branch].least_bytes;
    });
    constexpr size_t kLeanBranches = 6;
    for (size_t i = 0;
         i < std::min(order.size(), kLeanBranches) && !contest_.fits(); ++i) {
      if (i == 0 || budget_.Allows(0)) starts_.Open(order[i], aim_.baseline);
    }
  }

  Workloads& workloads_;
  const TrainingRequest& request_;
  const SearchOptions& options_;
  const Aim& aim_;
  const int64_t devices_;
  const int64_t memory_limit_;
  Budget budget_;
  Contest contest_;
  Frontier frontier_;
  Starts starts_;
  double early_work_ = 0;  // Of the first descent, if the bounds waited for it.
};

}  // namespace

absl::StatusOr<InferenceResult> ExploreInference(
    const ir::Function& function, const InferenceRequest& request,
    const Aim& aim) {
  REGATTA_RETURN_IF_ERROR(CheckRequest(function, request));
  Workloads workloads(function, request);
  Explorer explorer(workloads, aim);
  REGATTA_ASSIGN_OR_RETURN(PricedPlan best, explorer.Run());
  return InferenceResult{std::move(best.plan), explorer.Summarize(best)};
}

absl::StatusOr<TrainingResult> ExploreTraining(const ir::Module& module,
                                               TrainingRequest request,
                                               const Aim& aim) {
  REGATTA_RETURN_IF_ERROR(CheckRequest(request));
  Workloads workloads(module, std::move(request));
  Explorer explorer(workloads, aim);
  REGATTA_ASSIGN_OR_RETURN(PricedPlan best, explorer.Run());
  const Setting& setting = best.setting;
  return TrainingResult{.plan = {.batches = *setting.workload->batches,
                                 .mesh = setting.mesh,
                                 .stage_axis = setting.stage_axis,
                                 .forward = std::move(best.plan),
                                 .interleave = setting.interleave,
                                 .op_chunks = std::move(best.op_chunks),
                                 .recomputed = setting.workload->recomputed,
                                 .zero = setting.zero},
                        .recompute = setting.workload->recompute,
                        .summary = explorer.Summarize(best)};
}

}  // namespace regatta::search
