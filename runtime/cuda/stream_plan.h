#ifndef REGATTA_RUNTIME_CUDA_STREAM_PLAN_H_
#define REGATTA_RUNTIME_CUDA_STREAM_PLAN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/analysis/buffers.h"
#include "ir/core/function.h"
#include "runtime/cuda/task.h"

namespace regatta::cuda {

// A step's memory, streams and events, as data.
struct StreamPlan {
  std::vector<Task> tasks;    // In the order in which the host enqueues them.
  std::vector<Place> places;  // For each value.
  int64_t arena_bytes = 0;
  int64_t constant_bytes = 0;
};

// Rounds up to the alignment that kernels need.
int64_t Aligned(int64_t bytes);

// For a function whose collectives are split. A collective is one task of the
// collective stream: its start. Each `execution_stream` gets a stream, and
// memory that it need not wait for.
absl::StatusOr<StreamPlan> PlanStreams(const ir::Function& function,
                                       std::vector<ir::MemoryUse> uses,
                                       const ir::CallerBuffers& caller);

}  // namespace regatta::cuda

#endif  // REGATTA_RUNTIME_CUDA_STREAM_PLAN_H_
