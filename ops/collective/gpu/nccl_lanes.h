#ifndef REGATTA_OPS_COLLECTIVE_GPU_NCCL_LANES_H_
#define REGATTA_OPS_COLLECTIVE_GPU_NCCL_LANES_H_

#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/collective/communicator.h"
#include "ops/collective/gpu/gpu_access.h"
#include "ops/collective/gpu/nccl.h"
#include "ops/collective/gpu/nccl_calls.h"
#include "ops/collective/gpu/watchdog.h"

namespace regatta::cuda {

// A communicator, and the stream that its calls go on.
struct Lane {
  NcclComm* comm = nullptr;
  Stream stream = nullptr;
  std::string ranks;  // For messages.
};

// Puts one rank's NCCL calls on streams, so that they cannot deadlock.
//
// The collectives of all groups share one stream, so they run in the order that
// the ranks share. Messages wait there too, and go as one batch, because a send
// holds its stream until it is received. Those between connected ranks have a
// communicator and a stream for each direction instead. CUDA may still run
// streams one after another, so all ranks must start those in one order too.
class NcclLanes {
 public:
  // All the arguments outlive it.
  NcclLanes(Communicator& host, Nccl& nccl, Watchdog& watchdog, GpuAccess gpu,
            Stream collectives);

  // Blocks until all of `world_ranks` have called it. The first is the world's.
  absl::StatusOr<Lane> Open(absl::Span<const int> world_ranks);
  absl::Status Connect(absl::Span<const int> peers);

  // A collective is `Fork`, any number of launches, and `Finish`.
  absl::Status Fork(const Lane& lane);
  absl::Status Launch(const Lane& lane, const NcclCalls& calls);
  Pending Finish(const Lane& lane, absl::Status status);

  // A send or a receive whose peer is a rank of the world.
  Pending Post(NcclCall message);
  absl::Status SendBatch();

  Communicator& host() { return host_; }
  Watchdog& watchdog() { return watchdog_; }
  const GpuAccess& gpu() const { return gpu_; }

 private:
  class Operation;

  struct Link {
    OwnedStream stream;
    Lane lane;
  };

  absl::Status OpenLink(int sender, int receiver);
  void Order(Stream first, Stream then);

  Communicator& host_;
  Nccl& nccl_;
  Watchdog& watchdog_;
  const GpuAccess gpu_;
  Stream collectives_;
  OwnedEvent handover_;
  Lane world_;
  NcclCalls batch_;
  std::map<std::pair<int, int>, Link> links_;  // By sender and receiver.
};

}  // namespace regatta::cuda

#endif  // REGATTA_OPS_COLLECTIVE_GPU_NCCL_LANES_H_
