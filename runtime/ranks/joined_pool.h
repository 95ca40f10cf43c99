#ifndef REGATTA_RUNTIME_RANKS_JOINED_POOL_H_
#define REGATTA_RUNTIME_RANKS_JOINED_POOL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/ranks/worker_pool.h"

namespace regatta {

// A pool of the processes that the user's mpirun or srun started. It returns
// only on rank 0.
absl::StatusOr<std::unique_ptr<WorkerPool>> StartJoinedPool(
    const WorkerPoolOptions& options);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_JOINED_POOL_H_
