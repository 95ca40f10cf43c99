#ifndef REGATTA_OPS_COLLECTIVE_WORLD_H_
#define REGATTA_OPS_COLLECTIVE_WORLD_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/collective/communicator.h"
#include "ops/collective/exchange.h"
#include "ops/collective/transport.h"

namespace regatta {

// One rank's communicators over a transport. The collectives are made of
// messages between pairs, and not of MPI's own, because those neither promise
// every rank the same bits, nor say which rank is late, nor can be cancelled.
class World {
 public:
  // No message is longer than `chunk_bytes`; 0 means a default.
  explicit World(Transport& transport, int64_t chunk_bytes = 0);

  // The communicator of a new world, which ends with it.
  static std::unique_ptr<Communicator> MakeOwningCommunicator(
      Transport& transport);

  Communicator& communicator() { return *everyone_; }

  // Ends a call on all ranks together; see Transport::Finish.
  absl::Status Finish(const absl::Status& status) {
    return exchanger_.Finish(status);
  }

 private:
  class Members;

  absl::StatusOr<Communicator*> FindGroup(absl::Span<const int> world_ranks);

  Exchanger exchanger_;
  int64_t chunk_bytes_;
  std::map<std::vector<int>, std::unique_ptr<Communicator>> groups_;
  Communicator* everyone_;
};

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_WORLD_H_
