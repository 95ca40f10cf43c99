#ifndef REGATTA_RUNTIME_CUDA_STREAM_PLAN_H_
#define REGATTA_RUNTIME_CUDA_STREAM_PLAN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"
#include "runtime/cuda/task.h"
#include "runtime/lower/caller_buffers.h"

namespace regatta::cuda {

// What planning needs to know of an op's kernel.
struct OpNeeds {
  bool runs = false;  // Not so a constant, a wait, or a reshape that aliases.
  int64_t scratch_bytes = 0;
  std::vector<int> overwritable;  // As in Kernel.
};

// A step's memory, streams and events, as data.
struct StreamPlan {
  std::vector<Task> tasks;    // In the order in which the host enqueues them.
  std::vector<Place> places;  // For each value.
  int64_t arena_bytes = 0;
  int64_t constant_bytes = 0;
};

// Rounds up to the alignment that kernels need.
int64_t Aligned(int64_t bytes);

// For a function whose collectives are split, and whose inputs and outputs are
// the caller's. A collective is one task of the collective stream: its start.
// Each `execution_stream` gets a stream, and memory that it need not wait for.
absl::StatusOr<StreamPlan> PlanStreams(const ir::Function& function,
                                       absl::Span<const OpNeeds> needs,
                                       const CallerBuffers& caller);

}  // namespace regatta::cuda

#endif  // REGATTA_RUNTIME_CUDA_STREAM_PLAN_H_
