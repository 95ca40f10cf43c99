#include "auto_parallel/planner/planner.h"

#include <chrono>
#include <functional>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/plan_file/store.h"
#include "auto_parallel/search/baselines.h"
#include "framework/base/status_macros.h"
#include "ops/passes/precision.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

// The stored plan, or an empty one, with the options on top.
absl::StatusOr<PlanFile> RequestedStep(const Model& model,
                                       const PlanOptions& options) {
  PlanFile step = options.source.stored.value_or(PlanFile());
  REGATTA_RETURN_IF_ERROR(CheckPlanIsFor(model, step));
  step.model_fingerprint = model.fingerprint;
  if (!options.source.stored) {
    step.mesh = options.mesh.value_or(ProcessMesh());
  } else if (options.mesh && options.mesh->shape() != step.mesh.shape()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the mesh is ", options.mesh->ToString(),
                     ", but the plan is for ", step.mesh.ToString()));
  }
  if (!options.source.cluster.empty()) step.cluster = options.source.cluster;
  for (const auto& [name, shape] : options.shapes) {
    step.input_shapes[name] = shape;
  }
  if (options.batch != 0) step.batch = options.batch;
  step.dtype = options.dtype.value_or(step.dtype);
  if (options.fused_attention) {
    step.pricing.fused_attention = options.fused_attention;
  }
  if (options.train && !step.training) step.training.emplace();
  if (step.training) {
    options.source.kept.ApplyTo(*step.training);
    step.training->loss = OverrideLoss(step.training->loss, options.loss);
    step.pricing.optimizer_slots =
        options.optimizer_slots.value_or(step.pricing.optimizer_slots);
  } else if (options.source.kept != TrainingChoices() ||
             !options.loss.loss.empty()) {
    return absl::InvalidArgumentError(
        "a loss, stages, microbatches, ZeRO and recomputation need --train");
  }
  return step;
}

std::optional<CostReport> IfPriced(absl::StatusOr<CostReport> report) {
  if (!report.ok()) return std::nullopt;
  return *std::move(report);
}

std::optional<CostReport> PriceDataParallel(const ir::Module& module,
                                            const StepRequest& request,
                                            SearchOptions options) {
  absl::StatusOr<SearchResult> result =
      PlanBaseline(module, request, options, Baseline::kDataParallel);
  if (module.trains() && result.ok() && !result->summary.fits) {
    // The leanest may leave devices idle, which would flatter the other plan.
    options.memory_limit = int64_t{1} << 60;
    result = PlanBaseline(module, request, options, Baseline::kDataParallel);
  }
  if (!result.ok()) return std::nullopt;
  return IfPriced(ReportStep(result->plan, options.cluster, options.cost));
}

class Planner {
 public:
  Planner(const Model& model, const PlanOptions& options)
      : model_(model),
        options_(options),
        searches_(options.source.Searches()) {}

  absl::StatusOr<PlannedModel> Run() {
    REGATTA_ASSIGN_OR_RETURN(step_, RequestedStep(model_, options_));
    REGATTA_RETURN_IF_ERROR(FindDevices());
    return step_.training ? PlanForTraining() : PlanForInference();
  }

 private:
  absl::Status FindDevices() {
    PlanSource source = options_.source;
    source.cluster = step_.cluster;
    REGATTA_ASSIGN_OR_RETURN(
        search_, SearchOptionsFor(source, step_.mesh, !options_.pins.empty()));
    search_.cost = step_.pricing;
    return absl::OkStatus();
  }

  void Finish(PlannedModel& planned) const {
    planned.model_path = model_.program_path;
    planned.cluster = search_.cluster;
    planned.memory_limit = MemoryLimitOf(search_);
    planned.search = summary_;
    planned.planning_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_)
            .count();
  }

  // What data parallelism is asked. It is planned on a second thread.
  ProcessMesh OnOneAxis() const {
    return *ProcessMesh::Create(
        {step_.mesh.empty() ? search_.cluster.devices : step_.mesh.size()});
  }

  absl::StatusOr<ops::Segment> ImportForInference() const {
    REGATTA_ASSIGN_OR_RETURN(
        const ops::InputShapes shapes,
        WithBatch(model_, step_.input_shapes, step_.batch));
    REGATTA_ASSIGN_OR_RETURN(ops::Segment stage,
                             ops::ImportFirstSegment(model_, shapes));
    REGATTA_RETURN_IF_ERROR(ops::Simplify(stage.module.function));
    if (step_.dtype != DataType::kFloat32) {
      REGATTA_RETURN_IF_ERROR(
          ops::LowerPrecision(stage.module.function, {.dtype = step_.dtype}));
    }
    return stage;
  }

  absl::StatusOr<Plan> Choose(const ir::Module& module,
                              const StepRequest& request,
                              absl::Span<const ir::Binding> other_segments) {
    if (!searches_ || !other_segments.empty()) {
      if (step_.mesh.empty()) {
        step_.mesh = OnOneAxis();
      }
      return RestoreInference(module.function, step_, options_.pins,
                              other_segments);
    }
    REGATTA_ASSIGN_OR_RETURN(SearchResult result,
                             SearchPlan(module, request, search_));
    summary_ = std::move(result.summary);
    return std::move(result.plan.forward);
  }

  absl::StatusOr<PlannedModel> PlanForInference() {
    REGATTA_ASSIGN_OR_RETURN(ops::Segment stage, ImportForInference());
    const std::vector<ir::Binding> other_segments =
        stage.rest ? NamesInAllStages(model_) : std::vector<ir::Binding>();
    const StepRequest request{.mesh = step_.mesh,
                              .pins = options_.pins,
                              .stage_axis = "",
                              .microbatches = 1};
    auto data_parallel =
        std::async(std::launch::async, PriceDataParallel, stage.module,
                   StepRequest{OnOneAxis()}, search_);
    REGATTA_ASSIGN_OR_RETURN(Plan chosen,
                             Choose(stage.module, request, other_segments));
    PlannedModel planned{InferencePlan{stage.module.function, std::move(chosen),
                                       stage.rest != nullptr}};
    const ir::Function& function = planned.function();
    step_.pins.insert(step_.pins.end(), options_.pins.begin(),
                      options_.pins.end());
    REGATTA_ASSIGN_OR_RETURN(
        planned.stored,
        StoreInference(function, planned.plan(), step_, other_segments));
    REGATTA_ASSIGN_OR_RETURN(
        planned.report,
        ReportStep(SingleStagePlan(stage.module, planned.plan()),
                   search_.cluster, search_.cost));
    Finish(planned);

    if (summary_ && !summary_->fits) {
      planned.shortfall =
          DiagnoseShortfall(stage.module, request, search_, *summary_);
    }
    planned.data_parallel = data_parallel.get();
    return planned;
  }

  absl::StatusOr<StepPlan> Choose(const ir::Module& module,
                                  const StepRequest& request) {
    if (!searches_) return RestoreTraining(module, step_, options_.pins);
    REGATTA_ASSIGN_OR_RETURN(SearchResult result,
                             SearchPlan(module, request, search_));
    summary_ = std::move(result.summary);
    return std::move(result.plan);
  }

  absl::StatusOr<PlannedModel> PlanForTraining() {
    REGATTA_ASSIGN_OR_RETURN(const ir::Module module,
                             ImportStoredLoss(model_, step_));
    const StepRequest request =
        options_.source.kept.Request(step_.mesh, options_.pins);
    auto data_parallel =
        std::async(std::launch::async, PriceDataParallel, std::cref(module),
                   StepRequest{.mesh = OnOneAxis(),
                               .allow_batch_statistics =
                                   step_.training->allow_batch_statistics},
                   search_);
    REGATTA_ASSIGN_OR_RETURN(StepPlan chosen, Choose(module, request));
    PlannedModel planned{std::move(chosen)};
    REGATTA_ASSIGN_OR_RETURN(planned.stored,
                             StoreTraining(*planned.training(), step_));
    REGATTA_ASSIGN_OR_RETURN(
        planned.report,
        ReportStep(*planned.training(), search_.cluster, search_.cost));
    Finish(planned);

    if (summary_ && !summary_->fits) {
      planned.shortfall =
          DiagnoseShortfall(module, request, search_, *summary_);
    }
    planned.data_parallel = data_parallel.get();
    return planned;
  }

  const std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
  const Model& model_;
  const PlanOptions& options_;
  const bool searches_;
  PlanFile step_;
  SearchOptions search_;
  std::optional<SearchSummary> summary_;
};

}  // namespace

const StepPlan* PlannedModel::training() const {
  return std::get_if<StepPlan>(&choice);
}

const ir::Function& PlannedModel::function() const {
  return training() != nullptr ? training()->batches.module.function
                               : std::get<InferencePlan>(choice).function;
}

const Plan& PlannedModel::plan() const {
  return training() != nullptr ? training()->forward
                               : std::get<InferencePlan>(choice).plan;
}

absl::StatusOr<PlannedModel> PlanModel(const Model& model,
                                       const PlanOptions& options) {
  return Planner(model, options).Run();
}

}  // namespace regatta
