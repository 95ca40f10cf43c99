#ifndef REGATTA_RUNTIME_RANKS_JOB_H_
#define REGATTA_RUNTIME_RANKS_JOB_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/ranks/placement.h"
#include "runtime/ranks/posix.h"

namespace regatta {

// The processes behind a pool: a keeper, its mpirun and the ranks. Destroying
// this kills them all and waits until they have gone.
class Job {
 public:
  // Runs `ranks` copies of `program`, which connect to `address`.
  static absl::StatusOr<std::unique_ptr<Job>> Start(const std::string& program,
                                                    const std::string& address,
                                                    int ranks, Share share);

  Job(pid_t keeper, Descriptor lifeline, Descriptor log,
      std::string scratch_parent);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  void MarkReady();

  // Where the memory that the ranks share takes room.
  const std::string& scratch_parent() const { return scratch_parent_; }

  // Becomes readable when the job has ended by itself.
  const Descriptor& lifeline() const { return lifeline_; }

  // mpirun's wait status, if it ends by itself within a few seconds.
  std::optional<int> AwaitMpirun();

  // The start of what the job has printed, as one line.
  std::string Output() const;

 private:
  pid_t keeper_;
  Descriptor lifeline_;
  Descriptor log_;
  std::string scratch_parent_;
};

// Kills every job and waits for it. For a signal handler that goes on to end
// the process: from now on, a thread that destroys a job stops there.
void KillAllJobs();

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_JOB_H_
