#ifndef REGATTA_RUNTIME_RANKS_WORKER_H_
#define REGATTA_RUNTIME_RANKS_WORKER_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ops/collective/communicator.h"

namespace regatta {

struct WorkerContext {
  Communicator& communicator;  // The world. It and its groups outlive the call.
  int threads = 1;             // How many this rank should compute with.
};

// What every rank runs for each call. It may keep state between calls. Only
// rank 0's response is used.
using WorkerHandler = std::function<absl::StatusOr<std::string>(
    const WorkerContext& context, std::string_view request)>;

// Whether a WorkerPool started this process. If so, `main` must do nothing but
//
//   if (IsWorker()) return WorkerMain(argc, argv, handler);
bool IsWorker();

// Serves the pool's calls until it ends, and returns the exit status.
int WorkerMain(int argc, char** argv, const WorkerHandler& handler);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_WORKER_H_
