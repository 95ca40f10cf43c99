#ifndef REGATTA_AUTO_PARALLEL_RESHARD_PLANNER_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_PLANNER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/step.h"

namespace regatta {

// The steps that turn `from` into `to`, two layouts of one shape; none if they
// are equal. Each step starts in the layout that the one before it left.
//
// No device holds more than the larger of the first and last shard, or as
// little more as is possible, and within that limit the steps are the cheapest
// under `model`. Dropping partial axes is always a single all-reduce.
// docs/redistribution.md says where the search is exhaustive.
absl::StatusOr<std::vector<ReshardStep>> PlanReshard(
    const Layout& from, const Layout& to, const ProcessMesh& mesh,
    const ReshardCostModel& model = {});

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_PLANNER_H_
