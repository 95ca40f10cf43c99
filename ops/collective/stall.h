#ifndef REGATTA_OPS_COLLECTIVE_STALL_H_
#define REGATTA_OPS_COLLECTIVE_STALL_H_

#include <map>
#include <vector>

#include "absl/status/status.h"

namespace regatta {

// For each rank that is waiting, the ranks that it waits for.
using WaitsFor = std::map<int, std::vector<int>>;

// Why `rank` has waited `seconds` in vain. It follows the chain of waiting, and
// names the ranks at its end rather than those that they hold up.
absl::Status ExplainStall(const WaitsFor& waits_for, int rank, double seconds);

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_STALL_H_
