#ifndef REGATTA_OPS_COLLECTIVE_MPI_MESSAGES_H_
#define REGATTA_OPS_COLLECTIVE_MPI_MESSAGES_H_

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ops/collective/transport.h"

namespace regatta {

// The data messages of a call. MPI cannot cancel a send, so a call that fails
// ends cleanly by counting: each rank takes all that it was sent.
class MpiMessages {
 public:
  // Has `communicator` to itself.
  explicit MpiMessages(MPI_Comm communicator);

  void Post(const Message& message, int* unfinished);

  // Returns how many messages have finished since it was last called.
  absl::StatusOr<int> Collect();

  // Withdraws the receives. From now on, Collect throws away what arrives.
  void Discard();

  // Starts the next call. Nothing is posted.
  void Reset();

  bool empty() const { return posted_.empty(); }

  // Those of the posted messages.
  std::vector<int> Peers() const;
  bool IsReceivingFrom(int peer) const;

  int64_t sent_to(int peer) const { return sent_[peer]; }
  int64_t taken_from(int peer) const { return taken_[peer]; }

  // Messages sent, less those received and not thrown away.
  int64_t surplus() const { return surplus_; }

 private:
  struct Posted {
    int peer = 0;
    bool outgoing = false;
    int* unfinished = nullptr;  // Null for a message being thrown away.
    std::vector<std::byte> discarded;
  };

  void DiscardArrivals();
  void Complete(const Posted& posted, const MPI_Status& status);
  void Check(int mpi_error, int peer);

  MPI_Comm communicator_;
  uint64_t tags_ = 0;
  bool discarding_ = false;
  absl::Status error_;

  std::vector<Posted> posted_;
  std::vector<MPI_Request> requests_;
  std::vector<int> finished_;
  std::vector<MPI_Status> statuses_;

  std::vector<int64_t> sent_;
  std::vector<int64_t> taken_;
  int64_t surplus_ = 0;
};

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_MPI_MESSAGES_H_
