#ifndef REGATTA_AUTO_PARALLEL_PLANNER_POSITION_LIMIT_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_POSITION_LIMIT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "auto_parallel/planner/plan_options.h"
#include "framework/io/model.h"
#include "ops/import/import.h"

namespace regatta {

// With fewer positions, a program's ops may be special cases.
inline constexpr int64_t kLeastCachePositions = 4;

struct PositionLimit {
  int64_t positions = 0;
  std::string cause;  // What fails with one more, if that has been tried.
};

// A saved program does not say where its table of positions ends, or its rotary
// angles begin to depend on the length. If it cannot generate with
// `options.cache_positions` but can with fewer, this finds the most. It
// fails if the program cannot generate at all.
absl::StatusOr<std::optional<PositionLimit>> FindPositionLimit(
    const Model& model, const ops::InputShapes& shapes,
    const PlanOptions& options);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_POSITION_LIMIT_H_
