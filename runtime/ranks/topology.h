#ifndef REGATTA_RUNTIME_RANKS_TOPOLOGY_H_
#define REGATTA_RUNTIME_RANKS_TOPOLOGY_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace regatta {

// A logical processor.
struct Cpu {
  int id = 0;
  int core = 0;  // The same for SMT siblings, and for no other processor.
  int node = 0;  // NUMA.

  bool operator==(const Cpu&) const = default;
};

// What a process may compute on.
struct Topology {
  std::vector<Cpu> cpus;
  double quota = 0;  // Processors' worth of time that cgroups allow; 0 is all.
};

// Describes the `allowed` processors from /sys and /proc under `root`. Where
// those say nothing, each is a core of its own on node 0, with no quota.
Topology ReadTopology(const std::vector<int>& allowed,
                      const std::string& root = "");

inline constexpr int kMostCpus = 8192;

// The processors that this process may use. With OMP_PROC_BIND set they are
// more than BoundCpus, since OpenMP binds the first thread before `main`.
std::vector<int> AllowedCpus();

// The affinity of the calling thread, which what it starts inherits.
std::vector<int> BoundCpus();
absl::Status BindToCpus(const std::vector<int>& cpus);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_TOPOLOGY_H_
