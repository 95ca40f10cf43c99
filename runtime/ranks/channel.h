#ifndef REGATTA_RUNTIME_RANKS_CHANNEL_H_
#define REGATTA_RUNTIME_RANKS_CHANNEL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/ranks/posix.h"

// The connection between a pool and each worker that it started. Bulk data goes
// as a file in memory, so sending never waits for a stalled worker, and all
// ranks share one copy of a request.
namespace regatta {

struct Packet {
  enum class Kind : uint8_t {
    kHello,    // From a worker, whose rank is `value`.
    kSetup,    // To a worker: `file` holds a WorkerSetup.
    kOutput,   // To a worker: `file` is where it should print.
    kRequest,  // To a worker: `file` holds the request.
    kResult,   // From a worker: a status code, and its message or a response.
    kFatal,    // As kResult, from a worker that can do no more.
  };

  Kind kind = Kind::kHello;
  int value = 0;
  Descriptor file;
};

struct WorkerSetup {
  double timeout_seconds = 0;
  int threads = 1;
  bool crowded = false;
  std::vector<int> cpus;  // Empty leaves it free.
};

// A local socket with no file. Both ends refuse a process of another user.
struct Listener {
  Descriptor socket;
  std::string address;
};
absl::StatusOr<Listener> Listen();
absl::StatusOr<Descriptor> Accept(const Listener& listener);
absl::StatusOr<Descriptor> Connect(std::string_view address);

// `file` may be -1.
absl::Status SendPacket(const Descriptor& socket, Packet::Kind kind, int value,
                        int file);

// Fails with OutOfRange once the other end has closed.
absl::StatusOr<Packet> ReceivePacket(const Descriptor& socket);

// A kResult or kFatal packet, both ways.
absl::Status SendResult(const Descriptor& socket, Packet::Kind kind,
                        const absl::StatusOr<std::string>& result);
absl::StatusOr<std::string> ReadResult(const Packet& packet);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_CHANNEL_H_
