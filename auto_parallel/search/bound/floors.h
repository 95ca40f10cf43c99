#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FLOORS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FLOORS_H_

#include <cstdint>
#include <vector>

#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/workload.h"

// Bounds that need no layouts. `devices` are those of one stage, and seconds
// are for each microbatch and summed over the stages.

namespace regatta::search {

// Launching the kernels, and their FLOPs at the peak rate.
double LeastFlopSeconds(const Workload& workload, const DeviceSpec& device,
                        int64_t devices);

// Each op under its own best split.
double LeastComputeSeconds(const Workload& workload, const Cluster& cluster,
                           int64_t devices, Budget& budget);

// For each number of cuts, sending so many of the layers' exits, fully split.
std::vector<double> LeastSendSeconds(const Workload& workload,
                                     const Cluster& cluster, int stages,
                                     int64_t devices, bool shares_nodes);

// The mean over the stages of their arenas.
double LeastArenaBytes(const Workload& workload, int64_t devices, int stages);
// The same of their other memory, when each holds at least `live_copies` of its
// saved values.
double LeastHeldBytes(const Workload& workload, int64_t all_devices,
                      double live_copies);

// The sums of none of the values, the least, the two least and so on.
std::vector<double> LeastSums(std::vector<double> values);

// Terms that are right only for what the stages send.
CostTerms SendTerms(const Workload& workload, Cluster cluster, int stages,
                    bool shares_nodes);

// What either stage pays at least for a value in so many shards.
Cost SendCost(const CostTerms& sends, ir::ValueId value, int64_t shards);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FLOORS_H_
