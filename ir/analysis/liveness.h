#ifndef REGATTA_IR_ANALYSIS_LIVENESS_H_
#define REGATTA_IR_ANALYSIS_LIVENESS_H_

#include <vector>

#include "ir/core/function.h"

namespace regatta::ir {

// The indices of the ops during which a value must be kept, both included.
struct LiveRange {
  int first = -1;  // -1 for an input or a parameter.
  int last = -1;   // The number of ops for an output; `first` if it is unread.

  bool operator==(const LiveRange&) const = default;
};

// One range for each value, if the ops run in the function's order.
std::vector<LiveRange> ComputeLiveness(const Function& function);

}  // namespace regatta::ir

#endif  // REGATTA_IR_ANALYSIS_LIVENESS_H_
