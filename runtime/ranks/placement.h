#ifndef REGATTA_RUNTIME_RANKS_PLACEMENT_H_
#define REGATTA_RUNTIME_RANKS_PLACEMENT_H_

#include <vector>

#include "runtime/ranks/topology.h"

namespace regatta {

struct Share {
  int threads = 1;
  bool crowded = false;  // There are more threads than processors to run them.

  bool operator==(const Share&) const = default;
};

struct Placement {
  Share share;  // Of every rank: they run in step, so they get the same.
  std::vector<std::vector<int>> cpus;  // For each rank; empty leaves it free.
};

// Divides a machine among ranks that we start. Each gets whole cores, on one
// NUMA node unless there are fewer ranks than nodes. `threads` is the user's
// choice, or 0 for one on each core.
Placement PlaceRanks(const Topology& topology, int ranks, int threads);

// The share of a rank that another launcher placed on `topology`. `neighbours`
// holds the allowed processors of every rank on its machine, itself included.
Share FairShare(const Topology& topology,
                const std::vector<std::vector<int>>& neighbours, int threads);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_PLACEMENT_H_
