#include "cli/session_flags.h"

#include "cli/check_flags.h"
#include "cli/flags.h"
#include "cli/plan_flags.h"
#include "cli/rank_flags.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"

DEFINE_bool(convert_all_blocks, true,
            "Whether branches and loops are read (default: yes)");
DEFINE_string(dump_dir, "", "A folder for the graph after each stage");

namespace regatta::cli {

std::vector<std::string_view> SessionFlags() {
  return WithPlanFlags({"shape", "tolerance", "threads", "device", "timeout",
                        "fuse", "convert_all_blocks", "dump_dir", "seed"});
}

absl::StatusOr<SessionRequest> SessionRequestFromFlags(const Model& model) {
  REGATTA_ASSIGN_OR_RETURN(const DeviceKind device, CheckRankFlags());
  REGATTA_ASSIGN_OR_RETURN(const PlanFlags flags, ReadPlanFlags(model));
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes shapes, ShapesFromFlag());
  REGATTA_ASSIGN_OR_RETURN(const double tolerance,
                           ToleranceFromFlag(flags.dtype, model));
  return SessionRequest{{.mesh = flags.mesh,
                         .pins = flags.pins,
                         .threads = FLAGS_threads,
                         .timeout_seconds = FLAGS_timeout,
                         .fuse = FLAGS_fuse,
                         .import = {FLAGS_convert_all_blocks},
                         .dump_dir = FLAGS_dump_dir,
                         .device = device,
                         .precision = flags.dtype,
                         .source = flags.source,
                         .first_step = FirstStepOf(FLAGS_seed)},
                        shapes,
                        tolerance};
}

}  // namespace regatta::cli
