#ifndef REGATTA_AUTO_PARALLEL_RESHARD_COST_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_COST_H_

#include <cstdint>

#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/data_type.h"

namespace regatta {

// A step costs its communicated bytes, plus a latency if it communicates.
struct ReshardCostModel {
  DataType dtype = DataType::kFloat32;

  // The bytes that could have moved while a collective starts.
  int64_t latency_bytes = int64_t{16} << 10;
};

// The elements that the busiest device sends or receives, whichever is more,
// in a collective among `group` devices whose largest shard has `before`
// elements at the start and `after` at the end. Not for halos.
int64_t MovedElements(StepKind kind, int64_t group, int64_t before,
                      int64_t after);

// The same in bytes, for any step, and its sum over steps. This is what
// "communicated bytes" means everywhere.
int64_t CommunicatedBytes(const ReshardStep& step, DataType dtype);
int64_t CommunicatedBytes(absl::Span<const ReshardStep> steps, DataType dtype);

// The bytes in the largest shard.
int64_t LargestShardBytes(const Layout& layout, DataType dtype);

// The largest shard that a device holds before, between or after the steps; 0
// if there are none.
int64_t PeakBytesPerDevice(absl::Span<const ReshardStep> steps, DataType dtype);

// What the planner minimises, in bytes.
int64_t ReshardCost(absl::Span<const ReshardStep> steps,
                    const ReshardCostModel& model);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_COST_H_
