#ifndef REGATTA_CLI_PROFILE_REPORT_H_
#define REGATTA_CLI_PROFILE_REPORT_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cli/destination.h"
#include "gflags/gflags.h"
#include "runtime/session/session.h"

DECLARE_bool(profile);

namespace regatta::cli {

absl::StatusOr<Destination> TraceDestination();

// Prints the costliest tasks of rank 0's last step, and writes every rank's to
// --trace in the trace event format, which Perfetto opens.
absl::Status ReportProfile(absl::Span<const RankReport> ranks);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_PROFILE_REPORT_H_
