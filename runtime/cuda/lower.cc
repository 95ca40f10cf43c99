#include "runtime/cuda/lower.h"

#include "framework/base/status_macros.h"
#include "runtime/cpu/control_flow.h"
#include "runtime/cuda/rewrite.h"

namespace regatta::cuda {

absl::StatusOr<ir::Function> Lower(ir::Function& function,
                                   absl::Span<const ReshardStep> steps,
                                   const LoweringOptions& options) {
  REGATTA_RETURN_IF_ERROR(
      LowerControlFlow(function, steps, [&](ir::Function& region) {
        return Lower(region, steps, {options.fuse, options.is_observed});
      }));
  return LowerStep(function, steps, Rewrite, options);
}

}  // namespace regatta::cuda
