#ifndef REGATTA_AUTO_PARALLEL_RESHARD_DIRECT_ROUTE_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_DIRECT_ROUTE_H_

#include "auto_parallel/reshard/space.h"

namespace regatta::reshard {

// A route built without search, in the normal form of Rink et al. (arXiv
// 2112.01075): shrink the shards by slices and reductions, give each slot its
// number of atoms by all-to-alls, put the right atoms there by a permute, and
// gather the surplus. It always exists. With prime atoms and even shards, no
// shard on it is larger than both ends'.
Route DirectRoute(const Space& space);

}  // namespace regatta::reshard

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_DIRECT_ROUTE_H_
