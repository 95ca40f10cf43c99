#include "runtime/lower/lower_step.h"

#include "framework/base/status_macros.h"
#include "runtime/cpu/fusion_kernel.h"
#include "runtime/lower/split_weights.h"

namespace regatta {

absl::StatusOr<ir::Function> LowerStep(ir::Function& function,
                                       absl::Span<const ReshardStep> steps,
                                       Rewrites rewrite,
                                       const LoweringOptions& options) {
  const auto dump = [&](std::string_view pass, const ir::Function& result) {
    if (options.dump) options.dump(pass, result);
  };
  ir::Function load;
  if (options.is_observed) {
    load.values = function.values;
    load.outputs = load.parameters = function.parameters;
    return load;
  }
  if (options.fuse) {
    REGATTA_RETURN_IF_ERROR(rewrite(function, FindWeights(function, steps)));
    dump("rewritten", function);
  }
  load = SplitOffWeights(function, steps);
  dump("load", load);
  dump("step", function);
  if (options.fuse) {
    FuseRegions(function);
    dump("fused", function);
  }
  return load;
}

}  // namespace regatta
