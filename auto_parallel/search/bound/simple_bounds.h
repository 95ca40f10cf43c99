#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_SIMPLE_BOUNDS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_SIMPLE_BOUNDS_H_

#include <cstdint>
#include <vector>

#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/workload.h"

// Lower bounds that need no layouts. `devices` are those of one stage, and
// seconds are for each microbatch and summed over the stages.

namespace regatta::search {

// Launching the kernels, and their FLOPs at the peak rate.
double LeastFlopSeconds(const Workload& workload, const DeviceSpec& device,
                        int64_t devices);

// Each op under its own best split.
double LeastComputeSeconds(const Workload& workload, const Cluster& cluster,
                           int64_t devices, Budget& budget);

// Entry n is for a pipeline with n cuts: sending the n cheapest of the layers'
// exits, split over all the devices.
std::vector<double> LeastSendSeconds(const Workload& workload,
                                     const Cluster& cluster, int stages,
                                     int64_t devices, bool shares_nodes);

// The mean of the stages' arenas.
double LeastArenaBytes(const Workload& workload, int64_t devices, int stages);

// Entry n is the sum of the n least values.
std::vector<double> LeastSums(std::vector<double> values);

// Cost terms of which only Send may be used.
CostTerms SendTerms(const Workload& workload, Cluster cluster, int stages,
                    bool shares_nodes);

// What either stage pays at least for a value in so many shards.
Cost SendCost(const CostTerms& sends, ir::ValueId value, int64_t shards);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_SIMPLE_BOUNDS_H_
