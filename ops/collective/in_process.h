#ifndef REGATTA_OPS_COLLECTIVE_IN_PROCESS_H_
#define REGATTA_OPS_COLLECTIVE_IN_PROCESS_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ops/collective/communicator.h"

namespace regatta {

// Runs `body` on `ranks` threads, each with its end of a new world, and returns
// the first error, naming the rank if there are several. A failure releases the
// other ranks, and calls that do not match are an error rather than a hang. The
// results have the same bits as over MPI.
//
// Tests may set `chunk_bytes`, the most that one message holds.
absl::Status RunInProcess(int ranks,
                          absl::FunctionRef<absl::Status(Communicator&)> body,
                          int64_t chunk_bytes = 0);

// A world of one rank.
std::unique_ptr<Communicator> MakeSoloCommunicator();

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_IN_PROCESS_H_
