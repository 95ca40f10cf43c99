#ifndef REGATTA_RUNTIME_RANKS_RANK_SERVER_H_
#define REGATTA_RUNTIME_RANKS_RANK_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/ranks/worker.h"
#include "runtime/ranks/worker_pool.h"

namespace regatta {

// Answers the calls of protocol.h. A program that runs or trains starts with
//
//   if (IsWorker()) return WorkerMain(argc, argv, NewRankServer());
WorkerHandler NewRankServer();

// The usual PoolStarter: WorkerPool::Start, with that server for a rank in this
// process. A program that uses another links no kernels, compiler or MPI.
absl::StatusOr<std::unique_ptr<WorkerPool>> StartRankServers(
    WorkerPoolOptions options);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_RANK_SERVER_H_
