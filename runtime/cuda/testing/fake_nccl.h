#ifndef REGATTA_RUNTIME_CUDA_TESTING_FAKE_NCCL_H_
#define REGATTA_RUNTIME_CUDA_TESTING_FAKE_NCCL_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "ops/collective/gpu/nccl.h"
#include "runtime/cuda/testing/fake_driver.h"
#include "runtime/cuda/testing/streams.h"

namespace regatta::cuda::fake {

// NCCL at its strictest, on FakeDriver's streams: nothing is buffered, so each
// call holds its stream until the calls that match it are at the heads of
// theirs. Calls that differ between ranks are an asynchronous error.
class FakeNccl final : public Nccl {
 public:
  FakeNccl(Scheduler& scheduler, Counts& counts)
      : scheduler_(scheduler), counts_(counts) {}

  absl::StatusOr<std::string> NewId() override;
  absl::StatusOr<std::unique_ptr<NcclComm>> Join(std::string_view id, int rank,
                                                 int size) override;

  // Stops every communicator, with this as its asynchronous error.
  void Break(const absl::Status& error);

  struct Clique;

 private:
  Scheduler& scheduler_;
  Counts& counts_;
  std::map<std::string, std::shared_ptr<Clique>, std::less<>> cliques_;
};

}  // namespace regatta::cuda::fake

#endif  // REGATTA_RUNTIME_CUDA_TESTING_FAKE_NCCL_H_
