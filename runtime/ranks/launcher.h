#ifndef REGATTA_RUNTIME_RANKS_LAUNCHER_H_
#define REGATTA_RUNTIME_RANKS_LAUNCHER_H_

#include <optional>
#include <string_view>

namespace regatta {

// The mpirun or srun that started this process as one rank of a job.
struct Launcher {
  std::string_view name;
  int rank = 0;
  int size = 1;
  // The ranks on this machine; under srun, on the fullest one.
  int per_node = 1;
};

std::optional<Launcher> FindLauncher();

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_LAUNCHER_H_
