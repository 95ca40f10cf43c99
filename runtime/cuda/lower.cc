#include "runtime/cuda/lower.h"

#include "framework/base/status_macros.h"
#include "runtime/cpu/control_flow.h"
#include "runtime/cuda/rewrite.h"
#include "runtime/lower/lower_step.h"

namespace regatta::cuda {

absl::StatusOr<ir::Function> Lower(ir::Function& function,
                                   absl::Span<const ReshardStep> steps,
                                   const ExecutableOptions& options) {
  REGATTA_RETURN_IF_ERROR(
      LowerControlFlow(function, steps, [&](ir::Function& region) {
        return Lower(region, steps,
                     {.fuse = options.fuse, .observer = options.observer});
      }));
  return LowerStep(function, steps, Rewrite,
                   {options.fuse, options.observer != nullptr, options.dump});
}

}  // namespace regatta::cuda
