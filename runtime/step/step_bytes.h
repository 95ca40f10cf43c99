#ifndef REGATTA_RUNTIME_STEP_STEP_BYTES_H_
#define REGATTA_RUNTIME_STEP_STEP_BYTES_H_

#include <cstdint>

namespace regatta {

// What one rank allocates for a step.
struct StepBytes {
  int64_t weight_bytes = 0;
  int64_t gradient_bytes = 0;
  int64_t optimizer_bytes = 0;
  int64_t saved_bytes = 0;  // Activations and messages between tasks.
  int64_t arena_bytes = 0;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STEP_BYTES_H_
