#ifndef REGATTA_IR_ANALYSIS_ARENA_PLAN_H_
#define REGATTA_IR_ANALYSIS_ARENA_PLAN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/analysis/liveness.h"

namespace regatta::ir {

inline constexpr int64_t kArenaAlignment = 64;

struct Buffer {
  int64_t bytes = 0;
  LiveRange range;
};

struct ArenaPlan {
  std::vector<int64_t> offsets;  // One for each buffer, aligned.
  int64_t bytes = 0;
};

// Places buffers so that two overlap only if their ranges do not. Each takes
// the smallest gap that is free when it is born, in O(n log n) for all.
absl::StatusOr<ArenaPlan> PlanArena(absl::Span<const Buffer> buffers);

}  // namespace regatta::ir

#endif  // REGATTA_IR_ANALYSIS_ARENA_PLAN_H_
