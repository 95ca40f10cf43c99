#ifndef REGATTA_RUNTIME_LOWER_LOWER_STEP_H_
#define REGATTA_RUNTIME_LOWER_LOWER_STEP_H_

#include <functional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

// The passes between a rank's function and its kernels that all devices share.

namespace regatta {

// One device's rewrites, given which values are weights.
using Rewrites =
    absl::FunctionRef<absl::Status(ir::Function&, std::vector<bool>)>;

// As in DeviceOptions and ProgramOptions.
struct LoweringOptions {
  bool fuse = true;
  bool is_observed = false;
  std::function<void(std::string_view pass, const ir::Function&)> dump;
};

// Turns `function`, but not its regions, into what a step runs, and returns
// what runs at load.
absl::StatusOr<ir::Function> LowerStep(ir::Function& function,
                                       absl::Span<const ReshardStep> steps,
                                       Rewrites rewrite,
                                       const LoweringOptions& options);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_LOWER_STEP_H_
