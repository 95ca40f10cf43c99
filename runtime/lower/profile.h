#ifndef REGATTA_RUNTIME_LOWER_PROFILE_H_
#define REGATTA_RUNTIME_LOWER_PROFILE_H_

#include <cstdint>
#include <string>

namespace regatta {

// One task of a step, and when it last ran.
struct TaskProfile {
  std::string op_type;  // Of the Paddle op, or else of the core op.
  std::string name;     // Of the Paddle op's first output. May be empty.
  std::string kernel;   // Such as "brg_matmul:avx2" or "all_reduce wait".
  std::string stream;   // The op's execution stream. Empty for the default.
  bool communicates = false;
  int64_t flops = 0;

  // On std::chrono::steady_clock, which one machine's ranks share.
  int64_t start_ns = 0;
  int64_t duration_ns = 0;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_PROFILE_H_
