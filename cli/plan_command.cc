#include "cli/plan_command.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "auto_parallel/explain/page.h"
#include "auto_parallel/planner/planner.h"
#include "cli/destination.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/plan_flags.h"
#include "cli/planning.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "gflags/gflags.h"
#include "nlohmann/json.hpp"

DEFINE_string(html, "", "A file to write a page about the plan to");

namespace regatta::cli {
namespace {

absl::Status PlanAndExplain(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(path));
  REGATTA_RETURN_IF_ERROR(CheckDestinations(
      {{"--out", FLAGS_out, FLAGS_plan}, {"--html", FLAGS_html}},
      PlanningFiles(model)));
  REGATTA_ASSIGN_OR_RETURN(const PlanRequest request,
                           PlanRequestFromFlags(model));
  REGATTA_ASSIGN_OR_RETURN(const PlannedModel planned,
                           PlanModel(model, request.options));
  absl::Status fits = CheckPlanFits(planned, request);
  if (!FLAGS_out.empty() && fits.ok()) {
    REGATTA_ASSIGN_OR_RETURN(const std::string json,
                             PlanToJson(planned.stored));
    REGATTA_RETURN_IF_ERROR(WriteFile(FLAGS_out, json));
  }
  if (!FLAGS_html.empty()) {
    REGATTA_RETURN_IF_ERROR(WriteFile(FLAGS_html, PlanToHtml(planned)));
  }
  Json summary;
  REGATTA_ASSIGN_OR_RETURN(
      const std::string text,
      ExplainPlan(planned, request, FLAGS_json ? &summary : nullptr));
  Print(text);
  PrintJson(summary);
  if (fits.ok() || FLAGS_out.empty()) return fits;
  return absl::Status(fits.code(),
                      absl::StrCat(fits.message(), ", so none was saved"));
}

}  // namespace

Command PlanCommand() {
  return {.name = "plan",
          .operand = "MODEL",
          .summary = "Find the fastest way to split a model, and explain it",
          .example = "MODEL --cluster=a100:64 --train --html=plan.html",
          .flags = Joined(PlanRequestFlags(), {"out", "html"}),
          .run = PlanAndExplain};
}

}  // namespace regatta::cli
