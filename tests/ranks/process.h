#ifndef REGATTA_TESTS_RANKS_PROCESS_H_
#define REGATTA_TESTS_RANKS_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "runtime/ranks/posix.h"

namespace regatta {

using Command = std::vector<std::string>;

Command operator+(Command first, const Command& second);

// The start of a command line for the bundled mpirun, over shared memory.
Command Mpirun();

// A command in a process group of its own. It marks the environment, so that
// all that descends from it can be found, and kills what is left of that.
class Process {
 public:
  explicit Process(const Command& command);
  ~Process();

  pid_t pid() const { return pid_; }

  // What it has written so far.
  std::string out() const;
  std::string err() const;

  // These return false, or -1, after `seconds`.
  bool AwaitErr(std::string_view text, double seconds = 60) const;
  int Wait(double seconds = 120);  // The exit status, or 128 plus the signal.
  bool AwaitNothingLeft(double seconds = 10) const;

  // Itself and its descendants.
  std::vector<pid_t> Running() const;

  // The process of an MPI rank, or -1.
  pid_t FindRank(int rank) const;

  // Waits until `rank` has joined the job and begun to work.
  pid_t AwaitRank(int rank) const;

 private:
  std::string mark_;
  Descriptor out_;
  Descriptor err_;
  pid_t pid_ = -1;
  bool ended_ = false;
};

// The value in a process's first environment, or nothing.
std::string EnvironmentOf(pid_t pid, std::string_view name);

// Empty if it is missing.
std::string ReadProcFile(pid_t pid, std::string_view name);

int CountOf(std::string_view part, std::string_view text);

}  // namespace regatta

#endif  // REGATTA_TESTS_RANKS_PROCESS_H_
