#include "cli/planning.h"

#include "absl/strings/str_cat.h"
#include "auto_parallel/explain/summary.h"
#include "auto_parallel/explain/text.h"
#include "auto_parallel/explain/why.h"
#include "cli/flags.h"
#include "cli/plan_flags.h"
#include "cli/step_flags.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"
#include "nlohmann/json.hpp"
#include "ops/optimizer/optimizer.h"

DEFINE_bool(train, false, "Plan a training step, and not inference");
DEFINE_bool(fused_attention, false,
            "Whether attention's scores stay out of memory (default: as in "
            "Regatta's own runtime)");
DEFINE_string(why, "", "A tensor or an op whose alternatives to list");

namespace regatta::cli {

std::vector<std::string_view> PlanRequestFlags() {
  return Joined(StepFlags(), {"train", "shape", "fused_attention", "why"});
}

absl::StatusOr<PlanRequest> PlanRequestFromFlags(const Model& model) {
  REGATTA_ASSIGN_OR_RETURN(const PlanFlags flags, ReadPlanFlags(model));
  PlanRequest request{{.source = flags.source,
                       .pins = flags.pins,
                       .dtype = flags.dtype,
                       .train = FLAGS_train}};
  PlanOptions& options = request.options;
  if (!flags.mesh.empty()) options.mesh = flags.mesh;
  REGATTA_ASSIGN_OR_RETURN(options.shapes, ShapesFromFlag());
  REGATTA_ASSIGN_OR_RETURN(options.batch, BatchFromFlag());
  if (options.shapes.empty() && options.batch == 0 && !options.source.stored) {
    REGATTA_RETURN_IF_ERROR(
        CheckSizesAreKnown(model, options.shapes, "--batch=N"));
  }
  if (IsGiven("fused_attention")) {
    options.fused_attention = FLAGS_fused_attention;
  }
  if (IsGiven("optimizer")) {
    REGATTA_ASSIGN_OR_RETURN(const ops::OptimizerKind kind,
                             OptimizerKindFromFlag());
    options.optimizer_slots =
        static_cast<int>(ops::OptimizerSlots({.kind = kind}).size());
  }
  REGATTA_ASSIGN_OR_RETURN(options.loss, LossFromFlags());
  REGATTA_ASSIGN_OR_RETURN(options.source.kept, ChoicesFromFlags(flags));
  if (IsGiven("why")) request.why = FLAGS_why;
  return request;
}

absl::Status CheckPlanFits(const PlannedModel& planned,
                           const PlanRequest& request) {
  const PlanSource& source = request.options.source;
  if (planned.fits() || !(source.Searches() || source.memory_limit)) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      planned.shortfall ? "no plan fits in " : "the plan does not fit in ",
      FormatBytes(planned.memory_limit)));
}

absl::StatusOr<std::string> ExplainPlan(const PlannedModel& planned,
                                        const PlanRequest& request,
                                        Json* summary) {
  if (summary != nullptr) *summary = SummarizePlan(planned);
  if (!request.why) return PlanToText(planned);
  REGATTA_ASSIGN_OR_RETURN(
      const Alternatives why,
      OfFlag("--why", FindAlternatives(planned, *request.why)));
  if (summary != nullptr)
    (*summary)["why"] = SummarizeAlternatives(planned, why);
  return AlternativesToText(planned, why);
}

}  // namespace regatta::cli
