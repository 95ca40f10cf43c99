#ifndef REGATTA_OPS_COLLECTIVE_TRANSPORT_H_
#define REGATTA_OPS_COLLECTIVE_TRANSPORT_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace regatta {

// One end of a message between two ranks of the world.
struct Message {
  int peer = 0;
  bool outgoing = false;
  std::byte* data = nullptr;
  int64_t bytes = 0;  // At least 1, and below 2^31.

  // Two ends with the same sequence number belong together, in the order that
  // they were posted. Their signatures are equal unless the calls differ.
  uint16_t sequence = 0;
  uint64_t signature = 0;
};

// Carries one rank's messages. The collectives are built on this, so they give
// the same bits whatever carries them.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Starts a message. A later Poll or Block decrements `*unfinished` once the
  // message is done with its buffer.
  virtual void Post(const Message& message, int* unfinished) = 0;

  // Poll returns at once, and Block when a message has finished. After either
  // fails, no posted buffer is in use, and only Finish may follow.
  virtual absl::Status Poll() = 0;
  virtual absl::Status Block() = 0;

  // Makes the other ranks fail, and returns when no posted buffer is in use.
  virtual void Cancel() = 0;

  // Ends a call with this rank's `status`, waits for the other ranks to do so,
  // and returns the status that stands for all of them.
  virtual absl::Status Finish(const absl::Status& status) = 0;
};

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_TRANSPORT_H_
