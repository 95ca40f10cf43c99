#include "ops/collective/hosts.h"

#include <unistd.h>

#include <array>
#include <cstdint>
#include <map>

#include "framework/base/status_macros.h"

namespace regatta {

absl::StatusOr<std::vector<int>> GatherHosts(Communicator& world) {
  using Name = std::array<char, 256>;
  Name own{};
  gethostname(own.data(), own.size());
  std::vector<Name> names(world.size());
  const std::vector<int64_t> bytes(names.size(), sizeof(Name));
  REGATTA_RETURN_IF_ERROR(world.AllGather(&own, names.data(), bytes).Wait());
  std::map<Name, int> lowest;
  std::vector<int> hosts(names.size());
  for (int rank = 0; rank < world.size(); ++rank) {
    hosts[rank] = lowest.try_emplace(names[rank], rank).first->second;
  }
  return hosts;
}

}  // namespace regatta
