#ifndef REGATTA_AUTO_PARALLEL_PLANNER_PLAN_SOURCE_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_PLAN_SOURCE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/search/search.h"

namespace regatta {

// The choices of training that a user has made. See StepRequest.
struct TrainingChoices {
  std::optional<std::string> stage_axis;
  std::optional<int> interleave;
  std::optional<int64_t> microbatches;
  bool allow_batch_statistics = false;
  std::optional<int> zero;
  std::optional<Recompute> recompute;

  // Overrides a stored plan's, and drops what of it then no longer holds.
  void ApplyTo(StoredTraining& training) const;

  StepRequest Request(ProcessMesh mesh, std::vector<Pin> pins) const;

  bool operator==(const TrainingChoices&) const = default;
};

// Where the plan of a run, of training or of `regatta plan` comes from.
struct PlanSource {
  // The first of these that is set, or else propagation from the pins.
  std::optional<PlanFile> stored;
  bool search = false;
  double effort = 1;  // See SearchOptions.
  TrainingChoices kept;

  // As FindCluster takes it. By default, the mesh's ranks share this machine.
  std::string cluster;
  std::optional<int64_t> memory_limit;

  bool Searches() const { return search && !stored; }

  // Otherwise the limit is a guess, which must not stop a run.
  bool StatesLimit() const { return memory_limit || !cluster.empty(); }
};

// `stored`, with each option that `given` sets in place of its own.
ops::LossOptions OverrideLoss(ops::LossOptions stored,
                              const ops::LossOptions& given);

// `mesh` may be empty if the search is to choose it, which rules out pins.
absl::StatusOr<SearchOptions> SearchOptionsFor(
    const PlanSource& source, const ProcessMesh& mesh, bool has_pins,
    DeviceSpec::Kind kind = DeviceSpec::Kind::kCpu);

int64_t MemoryLimitOf(const SearchOptions& options);

// ResourceExhausted, saying by how much, if the peak is above the limit.
absl::Status CheckFits(int64_t peak_bytes, int64_t memory_limit);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_PLAN_SOURCE_H_
