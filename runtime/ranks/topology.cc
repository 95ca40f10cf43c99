#include "runtime/ranks/topology.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "framework/io/file.h"
#include "runtime/ranks/posix.h"

namespace regatta {
namespace {

using CpuMask = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

// Empty if the file is missing.
std::string ReadText(const std::string& path) {
  return ReadFile(path).value_or("");
}

// Such as "0-3,8".
std::vector<int> ReadList(const std::string& path) {
  std::vector<int> values;
  for (const std::string_view range : absl::StrSplit(ReadText(path), ',')) {
    const std::vector<std::string_view> ends = absl::StrSplit(range, '-');
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last)) {
      continue;
    }
    for (int value = first; value <= last; ++value) values.push_back(value);
  }
  return values;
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

}  // namespace

Topology ReadTopology(const std::vector<int>& allowed,
                      const std::string& root) {
  const std::string system = root + "/sys/devices/system";
  std::map<int, int> nodes;
  for (const int node : ReadList(system + "/node/online")) {
    for (const int id :
         ReadList(absl::StrCat(system, "/node/node", node, "/cpulist"))) {
      nodes[id] = node;
    }
  }
  Topology topology{.quota = ReadLeastQuota(root)};
  for (const int id : allowed) {
    const std::vector<int> siblings = ReadList(
        absl::StrCat(system, "/cpu/cpu", id, "/topology/thread_siblings_list"));
    topology.cpus.push_back(
        {id, siblings.empty() ? id : siblings[0], nodes[id]});
  }
  return topology;
}

std::vector<int> AllowedCpus() {
  std::set<int> placed;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    placed.insert(ids.begin(), ids.end());
  }
  return placed.empty() ? BoundCpus()
                        : std::vector<int>(placed.begin(), placed.end());
}

std::vector<int> BoundCpus() {
  CpuMask mask{};
  sched_getaffinity(0, sizeof(mask), mask.data());
  std::vector<int> cpus;
  for (int id = 0; id < kMostCpus; ++id) {
    if (CPU_ISSET_S(id, sizeof(mask), mask.data())) cpus.push_back(id);
  }
  return cpus;
}

absl::Status BindToCpus(const std::vector<int>& cpus) {
  CpuMask mask{};
  for (const int id : cpus) CPU_SET_S(id, sizeof(mask), mask.data());
  if (sched_setaffinity(0, sizeof(mask), mask.data()) == 0) {
    return absl::OkStatus();
  }
  return SystemError("bind to cores");
}

}  // namespace regatta
