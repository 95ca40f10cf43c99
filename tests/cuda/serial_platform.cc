// CUDA does not promise that streams make progress independently, so ranks must
// finish on GPUs that do everything in the order of the host's calls.

#include "runtime/cuda/testing/machine.h"
#include "tests/cuda/test_platform.h"

namespace regatta::cuda {

Platform& TestPlatform() {
  static fake::Machine machine({.serializes = true});
  return machine;
}

}  // namespace regatta::cuda
