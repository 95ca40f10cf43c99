#ifndef REGATTA_OPS_COLLECTIVE_HOSTS_H_
#define REGATTA_OPS_COLLECTIVE_HOSTS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "ops/collective/communicator.h"

namespace regatta {

// For each rank, the lowest rank that has its host name. All ranks call it.
absl::StatusOr<std::vector<int>> GatherHosts(Communicator& world);

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_HOSTS_H_
