#include "runtime/ranks/job_cluster.h"

#include <optional>

#include "auto_parallel/cost/cluster_file.h"
#include "runtime/ranks/launcher.h"

namespace regatta {

Cluster GuessJobCluster(int64_t ranks, DeviceSpec::Kind kind) {
  const std::optional<Launcher> launcher = FindLauncher();
  if (!launcher || launcher->size != ranks) return LocalCluster(ranks, kind);
  Cluster cluster = LocalCluster(launcher->per_node, kind);
  cluster.devices = ranks;
  return cluster;
}

}  // namespace regatta
