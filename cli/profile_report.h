#ifndef REGATTA_CLI_PROFILE_REPORT_H_
#define REGATTA_CLI_PROFILE_REPORT_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cli/destination.h"
#include "runtime/session/session.h"

namespace regatta::cli {

Destination TraceDestination(const Options& options);

// Prints the costliest tasks of rank 0's last step, and writes every rank's to
// `trace_path` in the trace event format, which Perfetto opens.
absl::Status ReportProfile(absl::Span<const RankReport> ranks,
                           const std::string& trace_path);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_PROFILE_REPORT_H_
