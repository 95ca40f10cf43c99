#include "runtime/ranks/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "framework/io/file.h"

namespace regatta {
namespace {

// Empty if the file is missing.
std::string ReadText(const std::string& path) {
  return ReadFile(path).value_or("");
}

// Of one cgroup, in either version. No limit is written "max" or "-1".
double ReadQuota(const std::string& folder) {
  std::pair<std::string, std::string> text =
      absl::StrSplit(ReadText(folder + "/cpu.max"), ' ');
  if (text.first.empty()) {
    text = {ReadText(folder + "/cpu.cfs_quota_us"),
            ReadText(folder + "/cpu.cfs_period_us")};
  }
  double time = 0;
  double period = 0;
  const bool limited = absl::SimpleAtod(text.first, &time) && time > 0 &&
                       absl::SimpleAtod(text.second, &period) && period > 0;
  return limited ? time / period : 0;
}

// The least quota of the process's cgroups and their ancestors. A container
// mounts its own cgroup as the root, which is among them.
double ReadLeastQuota(const std::string& root) {
  double least = 0;
  for (const std::string_view line :
       absl::StrSplit(ReadText(root + "/proc/self/cgroup"), '\n')) {
    const std::vector<std::string_view> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::string folder = absl::StrCat(root, "/sys/fs/cgroup/", fields[1]);
    for (const std::string_view name : absl::StrSplit(fields[2], '/')) {
      absl::StrAppend(&folder, "/", name);
      const double quota = ReadQuota(folder);
      if (quota > 0 && (least == 0 || quota < least)) least = quota;
    }
  }
  return least;
}

// Only cores and NUMA nodes, of the whole machine. Null if hwloc fails.
std::shared_ptr<hwloc_topology> LoadMachine() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) return nullptr;
  std::shared_ptr<hwloc_topology> owner(machine, hwloc_topology_destroy);
  hwloc_topology_set_cache_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
  // Left alone, hwloc moves this thread to each processor to question it.
  hwloc_topology_set_flags(machine,
                           HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                               HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  return hwloc_topology_load(machine) == 0 ? owner : nullptr;
}

Cpu Describe(hwloc_topology_t machine, int id) {
  Cpu cpu{.id = id, .core = id};
  hwloc_obj_t processor =
      machine ? hwloc_get_pu_obj_by_os_index(machine, id) : nullptr;
  if (processor == nullptr) return cpu;
  cpu.node = std::max(hwloc_bitmap_first(processor->nodeset), 0);
  // The numbers of cores repeat in each package, but those of processors do
  // not.
  if (const hwloc_obj* core =
          hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, processor)) {
    cpu.core = hwloc_bitmap_first(core->cpuset);
  }
  return cpu;
}

}  // namespace

Topology ReadTopology(const std::vector<int>& allowed,
                      const std::string& root) {
  const std::shared_ptr<hwloc_topology> machine = LoadMachine();
  Topology topology{.quota = ReadLeastQuota(root)};
  for (const int id : allowed) {
    topology.cpus.push_back(Describe(machine.get(), id));
  }
  return topology;
}

}  // namespace regatta
