#ifndef REGATTA_RUNTIME_CPU_TRANSFERS_H_
#define REGATTA_RUNTIME_CPU_TRANSFERS_H_

#include <deque>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"
#include "ops/cpu/kernel.h"
#include "runtime/transfer/transfer.h"

namespace regatta {

// The transfers that one Executable's reshard ops run. It must outlive their
// kernels.
class Transfers {
 public:
  // Makes a transfer for each kReshardOp, in order, and notes it in the op's
  // attributes.
  absl::Status Prepare(absl::Span<const ReshardStep> steps,
                       const ProcessMesh& mesh, Communicator& world,
                       ir::Function& function);

  // For a prepared op, or its start or its wait. Null for any other op.
  std::unique_ptr<cpu::Kernel> MakeKernel(const ir::Op& op);

  // After a failed step, cancels those in flight so that they let go of the
  // arena. They can be started again.
  void AbandonUnfinished();

  struct Entry {
    std::string_view name;
    std::optional<Transfer> transfer;
    bool in_flight = false;
  };

 private:
  std::deque<Entry> entries_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_TRANSFERS_H_
