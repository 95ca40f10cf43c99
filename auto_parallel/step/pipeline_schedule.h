#ifndef REGATTA_AUTO_PARALLEL_STEP_PIPELINE_SCHEDULE_H_
#define REGATTA_AUTO_PARALLEL_STEP_PIPELINE_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace regatta {

// One chunk's forward or backward pass over one microbatch.
struct PipelineTask {
  int chunk = 0;
  int64_t microbatch = 0;
  bool backward = false;

  // As soon as its stage is free and its operands have arrived.
  double start = 0;
  double end = 0;
};

struct ChunkTimes {
  double forward = 1;
  double backward = 2;
  double transfer = 0;  // To or from the next chunk, if on another stage.
};

// The 1F1B order of each stage's tasks, which does not depend on the times.
// There is one entry of `chunks` for each chunk, a multiple of `stages`. With
// interleaving, `microbatches` should be one too, or else there are gaps.
// Without a backward pass, the forward tasks keep that order.
absl::StatusOr<std::vector<std::vector<PipelineTask>>> SchedulePipeline(
    int stages, absl::Span<const ChunkTimes> chunks, int64_t microbatches,
    bool has_backward = true);

// How many tasks' saved values `stage` holds at most.
int64_t MaxLiveTasks(int stages, int interleave, int64_t microbatches,
                     int stage);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_PIPELINE_SCHEDULE_H_
