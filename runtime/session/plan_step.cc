#include "runtime/session/plan_step.h"

#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/cost/report.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/plan_file/store.h"
#include "auto_parallel/search/shortfall.h"
#include "auto_parallel/step/combine.h"
#include "framework/base/status_macros.h"
#include "ops/passes/precision.h"
#include "runtime/ranks/job_cluster.h"

namespace regatta {
namespace {

// Small gradients would round to zero, with no sign of it.
absl::Status RefuseFloat16(const ir::Module& module, DataType dtype) {
  constexpr char kCause[] =
      "training in float16 needs loss scaling, which Regatta lacks; use "
      "float32 or bfloat16";
  if (dtype == DataType::kFloat16) return absl::UnimplementedError(kCause);
  for (const auto& [name, value] : module.function.parameters) {
    if (module.function.TypeOf(value).dtype == DataType::kFloat16 &&
        module.trainable.contains(name)) {
      return absl::UnimplementedError(
          absl::StrCat("weight '", name, "' was saved in float16: ", kCause));
    }
  }
  return absl::OkStatus();
}

// A microbatch's function has other values than the batch's, but the same
// names, so the annotations on tensors become pins.
absl::StatusOr<StepRequest> WithAnnotations(const Model& model,
                                            const ir::Function& function,
                                            const StepOptions& options) {
  StepRequest strategy = options.strategy;
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<PinnedValue> pinned,
      ResolveAnnotations(options.annotations, {}, function, strategy.mesh,
                         NamesInAllStages(model)));
  absl::flat_hash_map<ir::ValueId, const std::string*> names;
  for (const auto* bindings : {&function.inputs, &function.parameters,
                               &function.activations, &function.outputs}) {
    for (const ir::Binding& binding : *bindings)
      names.emplace(binding.value, &binding.name);
  }
  std::vector<Pin> pins;
  for (const PinnedValue& pin : pinned) {
    pins.push_back(
        {*names.at(pin.value), LayoutToString(pin.layout, strategy.mesh)});
  }
  strategy.pins.insert(strategy.pins.begin(), pins.begin(), pins.end());
  return strategy;
}

int64_t ChooseMicrobatches(const ir::Module& module,
                           const ops::InputShapes& shapes,
                           const StepRequest& strategy) {
  const absl::StatusOr<int> axis =
      strategy.mesh.FindAxis(strategy.stage_axis.value_or(""));
  if (!axis.ok() || shapes.empty() || shapes.begin()->second.empty()) return 1;
  const int64_t stages = strategy.mesh.shape()[*axis];
  if (stages == 1) return 1;
  const int64_t batch = shapes.begin()->second[0];
  int64_t count = std::gcd(batch, stages);
  // More leave the stages less idle, as long as each rank still gets a row.
  for (const int64_t more : {2 * stages, 4 * stages}) {
    if (batch % more == 0 && batch / more >= strategy.mesh.size() / stages)
      count = more;
  }
  // More rounds over them could cost more than the stages' idling does.
  const absl::StatusOr<Microbatches> batches = SplitBatch(module, count);
  return batches.ok() && !HasCombine(batches->module.function) ? count : 1;
}

absl::StatusOr<StepPlan> Search(const ir::Module& module,
                                const PlanSource& source,
                                const StepRequest& request,
                                const SearchOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(SearchResult result,
                           SearchPlan(module, request, options));
  if (source.StatesLimit() && !result.summary.fits) {
    return absl::ResourceExhaustedError(
        DiagnoseShortfall(module, request, options, result.summary).ToString());
  }
  return std::move(result.plan);
}

absl::StatusOr<StepPlan> Complete(ir::Module module,
                                  const ops::InputShapes& shapes,
                                  const PlanSource& source,
                                  StepRequest strategy) {
  if (source.stored) {
    PlanFile stored = *source.stored;
    if (stored.training) source.kept.ApplyTo(*stored.training);
    return RestoreTraining(std::move(module), stored, strategy.pins);
  }
  if (strategy.microbatches == 0) {
    strategy.microbatches = ChooseMicrobatches(module, shapes, strategy);
  }
  return PropagateStep(std::move(module), strategy);
}

}  // namespace

absl::StatusOr<ops::ImportedLoss> ImportStep(const Model& model,
                                             const ops::InputShapes& shapes,
                                             const StepOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(ops::ImportedLoss loss,
                           ops::ImportLoss(model, shapes, options.loss));
  REGATTA_RETURN_IF_ERROR(RefuseFloat16(loss.module, options.dtype));
  REGATTA_RETURN_IF_ERROR(ApplyScheduling(
      options.annotations, loss.module.function, NamesInAllStages(model)));
  if (options.dtype != DataType::kFloat32) {
    REGATTA_RETURN_IF_ERROR(ops::LowerPrecision(
        loss.module.function,
        {.dtype = options.dtype, .retype_parameters = true}));
  }
  return loss;
}

absl::StatusOr<PlannedStep> PlanStep(const Model& model,
                                     const ops::InputShapes& shapes,
                                     const StepOptions& options,
                                     DeviceSpec::Kind kind,
                                     const CostOptions& pricing) {
  const PlanSource& source = options.source;
  REGATTA_ASSIGN_OR_RETURN(ops::ImportedLoss loss,
                           ImportStep(model, shapes, options));
  StepRequest strategy = options.strategy;
  if (source.stored) {
    strategy.mesh = source.stored->mesh;
  } else {
    REGATTA_ASSIGN_OR_RETURN(
        strategy, WithAnnotations(model, loss.module.function, options));
  }
  REGATTA_ASSIGN_OR_RETURN(
      SearchOptions search,
      SearchOptionsFor(source, strategy.mesh, !strategy.pins.empty(), kind));
  if (source.cluster.empty()) {
    search.cluster = GuessJobCluster(strategy.mesh.size(), kind);
  }
  search.cost = pricing;
  REGATTA_ASSIGN_OR_RETURN(
      StepPlan plan,
      source.Searches()
          ? Search(loss.module, source,
                   source.kept.Request(strategy.mesh, strategy.pins), search)
          : Complete(std::move(loss.module), shapes, source, strategy));
  if (source.StatesLimit() && !source.Searches()) {
    REGATTA_ASSIGN_OR_RETURN(const CostReport report,
                             ReportStep(plan, search.cluster, pricing));
    REGATTA_RETURN_IF_ERROR(
        CheckFits(report.peak_bytes_per_device, MemoryLimitOf(search)));
  }
  return PlannedStep{std::move(plan), std::move(loss.frozen)};
}

absl::StatusOr<StepOptions> FixPlan(StepOptions options, const StepPlan& plan) {
  options.strategy = {};
  options.source = {};
  // The plan has been made, so whatever it does was allowed.
  REGATTA_ASSIGN_OR_RETURN(
      options.source.stored,
      StoreTraining(
          plan, {.training = StoredTraining{.allow_batch_statistics = true}}));
  return options;
}

}  // namespace regatta
