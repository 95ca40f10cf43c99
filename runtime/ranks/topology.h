#ifndef REGATTA_RUNTIME_RANKS_TOPOLOGY_H_
#define REGATTA_RUNTIME_RANKS_TOPOLOGY_H_

#include <string>
#include <vector>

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

// Describes the `allowed` processors. One that hwloc does not know is a core of
// its own on node 0. The quota comes from /proc and /sys under `root`.
Topology ReadTopology(const std::vector<int>& allowed,
                      const std::string& root = "");

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_TOPOLOGY_H_
