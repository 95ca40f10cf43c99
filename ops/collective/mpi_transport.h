#ifndef REGATTA_OPS_COLLECTIVE_MPI_TRANSPORT_H_
#define REGATTA_OPS_COLLECTIVE_MPI_TRANSPORT_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "ops/collective/transport.h"

namespace regatta {

// The transport of MPI_COMM_WORLD. A process starts one at most.
class MpiTransport : public Transport {
 public:
  // Called, on every rank that still responds, when a rank has stalled or MPI
  // has failed. `reports` is true on one of them. MPI may still hold the
  // buffers of started operations, so it must not return.
  using FatalHandler =
      std::function<void(const absl::Status& status, bool reports)>;

  // Initialises MPI, which ends the process if it cannot.
  static std::unique_ptr<MpiTransport> Start(FatalHandler on_fatal);

  // Finalises MPI, on all ranks together, between calls.
  virtual void Shutdown() = 0;

  // How long to wait with no message finishing. At first 0, for ever.
  virtual void set_timeout_seconds(double seconds) = 0;

  // Whether this rank shares its cores with others. At first true.
  virtual void set_crowded(bool crowded) = 0;
};

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_MPI_TRANSPORT_H_
