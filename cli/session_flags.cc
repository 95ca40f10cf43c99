#include "cli/session_flags.h"

#include <algorithm>

#include "cli/flags.h"
#include "cli/plan_flags.h"
#include "cli/rank_flags.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"

DEFINE_double(tolerance, 1e-4,
              "The error that --check allows, over an output's largest value "
              "(default 1e-4; 1e-2 with float16 and 5e-2 with bfloat16)");
DEFINE_bool(convert_all_blocks, true,
            "Whether branches and loops are read (default: yes)");
DEFINE_string(dump_dir, "", "A folder for the graph after each stage");

namespace regatta::cli {
namespace {

// The default allows for the coarsest floats that the run computed with.
double Tolerance(DataType precision, const Model& model) {
  const auto uses = [&](DataType dtype) {
    const auto has_it = [&](const ModelTensor& tensor) {
      return tensor.type.dtype == dtype;
    };
    return precision == dtype ||
           std::ranges::any_of(model.parameters, has_it) ||
           std::ranges::any_of(model.outputs, has_it);
  };
  if (IsGiven("tolerance")) return FLAGS_tolerance;
  if (uses(DataType::kBFloat16)) return 5e-2;
  return uses(DataType::kFloat16) ? 1e-2 : FLAGS_tolerance;
}

}  // namespace

std::vector<std::string_view> SessionFlags() {
  return WithPlanFlags({"shape", "tolerance", "threads", "device", "timeout",
                        "fuse", "convert_all_blocks", "dump_dir"});
}

absl::StatusOr<SessionRequest> SessionRequestFromFlags(const Model& model) {
  REGATTA_RETURN_IF_ERROR(
      Require({{FLAGS_tolerance >= 0 && FLAGS_tolerance < 1,
                "--tolerance must be at least 0 and below 1"}}));
  REGATTA_ASSIGN_OR_RETURN(const DeviceKind device, CheckRankFlags());
  REGATTA_ASSIGN_OR_RETURN(const PlanFlags flags, ReadPlanFlags(model));
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes shapes, ShapesFromFlag());
  return SessionRequest{{.mesh = flags.mesh,
                         .pins = flags.pins,
                         .threads = FLAGS_threads,
                         .timeout_seconds = FLAGS_timeout,
                         .fuse = FLAGS_fuse,
                         .import = {FLAGS_convert_all_blocks},
                         .dump_dir = FLAGS_dump_dir,
                         .device = device,
                         .precision = flags.dtype,
                         .source = flags.source},
                        shapes,
                        Tolerance(flags.dtype, model)};
}

}  // namespace regatta::cli
