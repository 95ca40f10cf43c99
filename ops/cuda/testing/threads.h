#ifndef REGATTA_OPS_CUDA_TESTING_THREADS_H_
#define REGATTA_OPS_CUDA_TESTING_THREADS_H_

#include <string_view>

#include "absl/status/status.h"
#include "ops/cuda/kernel.h"
#include "ops/cuda/testing/intrinsics.h"

namespace regatta::cuda {

// Runs a launch's threads on the calling one. Each goes on until it must wait,
// and every other launch takes blocks and threads from the last to the first,
// so a missing barrier gives wrong results. It is an error if only some threads
// reach a barrier or a shuffle.
absl::Status RunThreads(const Launch& launch, const gpu::Entry& entry,
                        std::string_view arguments);

}  // namespace regatta::cuda

#endif  // REGATTA_OPS_CUDA_TESTING_THREADS_H_
