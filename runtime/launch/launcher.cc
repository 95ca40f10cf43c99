#include "runtime/launch/launcher.h"

#include <cstdlib>
#include <optional>

#include "absl/strings/numbers.h"

namespace regatta {
namespace {

bool ReadNumber(const char* variable, int& number) {
  const char* text = std::getenv(variable);
  return text != nullptr && absl::SimpleAtoi(text, &number);
}

}  // namespace

std::optional<Launcher> FindLauncher() {
  int rank = 0;
  int size = 0;
  if (ReadNumber("OMPI_COMM_WORLD_RANK", rank) &&
      ReadNumber("OMPI_COMM_WORLD_SIZE", size)) {
    return Launcher{"mpirun", rank, size};
  }
  // A batch script has a rank but no step. A step of one task is a shell, or
  // asks for a machine on which to start our own ranks.
  if (ReadNumber("SLURM_PROCID", rank) &&
      ReadNumber("SLURM_STEP_NUM_TASKS", size) && size > 1) {
    return Launcher{"srun", rank, size};
  }
  return std::nullopt;
}

}  // namespace regatta
