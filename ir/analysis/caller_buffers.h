#ifndef REGATTA_IR_ANALYSIS_CALLER_BUFFERS_H_
#define REGATTA_IR_ANALYSIS_CALLER_BUFFERS_H_

#include <utility>
#include <vector>

#include "ir/core/function.h"

namespace regatta::ir {

// Which of a function's inputs and outputs lie in its caller's memory. The
// others lie in the arena, where an input's bytes are reused once it is read.
struct CallerBuffers {
  // The last so many of each.
  int inputs = 0;
  int outputs = 0;

  // Pairs of an output and an input, counted among those, that have one type
  // and one address. The function still computes as if they did not. The
  // caller's other inputs are only read.
  std::vector<std::pair<int, int>> in_place;
};

inline CallerBuffers AllInCallerBuffers(
    const Function& function, std::vector<std::pair<int, int>> in_place = {}) {
  return {static_cast<int>(function.inputs.size()),
          static_cast<int>(function.outputs.size()), std::move(in_place)};
}

}  // namespace regatta::ir

#endif  // REGATTA_IR_ANALYSIS_CALLER_BUFFERS_H_
