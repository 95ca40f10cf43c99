#include "auto_parallel/planner/position_limit.h"

#include <utility>

#include "absl/status/status.h"
#include "auto_parallel/planner/import_segment.h"
#include "framework/base/status_macros.h"

namespace regatta {

absl::StatusOr<std::optional<PositionLimit>> FindPositionLimit(
    const Model& model, const ops::InputShapes& shapes,
    const PlanOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(PlanOptions complete,
                           CompleteOptions(model, options));
  complete.import.graph = ops::GraphToImport(model, complete.import);
  const auto attempt = [&](int64_t positions) {
    complete.cache_positions = positions;
    return ImportFirst(model, shapes, complete).status();
  };
  int64_t good = kLeastCachePositions;
  int64_t bad = options.cache_positions;
  absl::Status failure = attempt(bad);
  if (failure.ok()) return std::nullopt;
  REGATTA_RETURN_IF_ERROR(attempt(good));
  while (bad - good > 1) {
    const int64_t middle = (good + bad) / 2;
    absl::Status status = attempt(middle);
    (status.ok() ? good : bad) = middle;
    if (!status.ok()) failure = std::move(status);
  }
  return PositionLimit{good, std::string(failure.message())};
}

}  // namespace regatta
