#ifndef REGATTA_RUNTIME_CUDA_LOWER_H_
#define REGATTA_RUNTIME_CUDA_LOWER_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"
#include "ops/rewrite/lower.h"

namespace regatta::cuda {

// Turns a rank's function, regions and all, into the ops that a GPU has kernels
// for, and returns what runs at load.
absl::StatusOr<ir::Function> Lower(ir::Function& function,
                                   absl::Span<const ReshardStep> steps,
                                   LoweringOptions options);

}  // namespace regatta::cuda

#endif  // REGATTA_RUNTIME_CUDA_LOWER_H_
