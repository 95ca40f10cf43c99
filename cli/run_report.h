#ifndef REGATTA_CLI_RUN_REPORT_H_
#define REGATTA_CLI_RUN_REPORT_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/io/model.h"
#include "runtime/session/session.h"

namespace regatta::cli {

// Says how the model was split, what was communicated, how long a step took and
// how the check went. `elapsed_seconds` runs from the start to the last step.
absl::Status ReportRun(const Model& model,
                       absl::Span<const SegmentPlan> segments,
                       const RunResult& result,
                       const std::optional<CheckResult>& check,
                       double elapsed_seconds);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_RUN_REPORT_H_
