#ifndef REGATTA_OPS_COLLECTIVE_TESTING_CHECKS_H_
#define REGATTA_OPS_COLLECTIVE_TESTING_CHECKS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "ops/collective/communicator.h"

namespace regatta {

// For tests of any communicator, on all its ranks: runs every operation, on the
// world and on groups, with up to a few times `count` elements, and compares
// the results with plain arithmetic.
absl::Status CheckEveryOperation(Communicator& world, int64_t count);

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_TESTING_CHECKS_H_
