#ifndef REGATTA_RUNTIME_LOWER_CALLER_BUFFERS_H_
#define REGATTA_RUNTIME_LOWER_CALLER_BUFFERS_H_

#include <utility>
#include <vector>

namespace regatta {

// Says that a function's inputs and outputs lie in its caller's memory.
struct CallerBuffers {
  // Pairs of an output and an input that have one type and one address. The
  // other inputs are only read.
  std::vector<std::pair<int, int>> in_place;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_CALLER_BUFFERS_H_
