#ifndef REGATTA_RUNTIME_RANKS_WORKER_POOL_H_
#define REGATTA_RUNTIME_RANKS_WORKER_POOL_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/ranks/worker.h"

namespace regatta {

struct Fingerprint {
  std::string what;  // Such as "model".
  std::string bytes;
};

struct WorkerPoolOptions {
  int ranks = 1;

  // For each rank. 0 means its share of the cores.
  int threads = 0;

  // How long one rank waits for another before it names it as stalled. 0 means
  // for ever.
  double timeout_seconds = 600;

  // Runs the calls of a rank that lives in this process. Required.
  WorkerHandler handler;

  // The program that the pool starts for its ranks, whose `main` calls
  // WorkerMain. Empty means this one.
  std::string worker_program;

  // Under the user's mpirun or srun every rank has a command line of its own.
  // They refuse to start unless these are the same on all of them.
  std::vector<Fingerprint> must_agree;

  // For a second pool, of one rank, in a process of the user's mpirun or srun.
  bool ignores_launcher = false;
};

// Ranks that stay up between calls. Destroying the pool ends them.
class WorkerPool {
 public:
  // Where the ranks live depends on how this process was started:
  // - Under the user's mpirun or srun, the job's processes are the ranks, and
  //   each calls Start, once. It returns a pool on rank 0. The others serve
  //   inside Start until that pool is destroyed, and then exit.
  // - Otherwise, one rank runs in this process, without MPI.
  // - Several are new processes on this machine. This one never initialises
  //   MPI, and they end if it does.
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(
      const WorkerPoolOptions& options);

  virtual ~WorkerPool() = default;

  // Runs the handler on every rank and returns rank 0's response. An error on
  // one rank stops the call on all, and is returned with its code; the message
  // names the rank unless every rank had that error. The pool can then be
  // called again, but not after a rank has died, stalled, or gone on computing
  // for seconds after an error other than OutOfRange. Under the user's mpirun
  // or srun, those end the process instead.
  virtual absl::StatusOr<std::string> Call(std::string_view request) = 0;

  // The same with a request for each rank, which no other rank gets. By default
  // it serves only a pool of one.
  virtual absl::StatusOr<std::string> CallEach(
      absl::Span<const std::string> requests);
};

// Starts the ranks that options without a handler describe.
using PoolStarter = std::function<absl::StatusOr<std::unique_ptr<WorkerPool>>(
    WorkerPoolOptions)>;

// For a command's `main`: makes Ctrl-C, SIGTERM and, unless it is ignored,
// SIGHUP stop the ranks of every pool, print one line that starts with
// "`program`: ", and end the process by that signal. `program` is a literal.
// Without this, ranks still end with the caller.
void ExitOnInterrupt(const char* program);

// Call this before printing an error that came before or from Start. Under the
// user's mpirun or srun every rank has probably met the same one, so ranks
// other than 0 pause here, long enough to be ended if rank 0 reports it.
void LetRankZeroReportFirst();

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_WORKER_POOL_H_
