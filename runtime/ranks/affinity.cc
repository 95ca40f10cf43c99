#include "runtime/ranks/affinity.h"

#include <omp.h>
#include <sched.h>

#include <array>
#include <set>

#include "runtime/ranks/posix.h"

namespace regatta {
namespace {

using CpuMask = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

}  // namespace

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
