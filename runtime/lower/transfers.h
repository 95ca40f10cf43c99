#ifndef REGATTA_RUNTIME_LOWER_TRANSFERS_H_
#define REGATTA_RUNTIME_LOWER_TRANSFERS_H_

#include <cstddef>
#include <deque>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"
#include "runtime/transfer/transfer.h"

namespace regatta {

// The transfers that one program's reshard ops run, in any device's memory.
class Transfers {
 public:
  struct Entry {
    void Start(const std::byte* input, std::byte* output, std::byte* staging) {
      transfer.Start(input, output, staging);
      in_flight = true;
    }
    absl::Status Finish() {
      in_flight = false;
      return transfer.Finish();
    }

    std::string_view name;
    Transfer transfer;
    bool in_flight = false;
  };

  // Makes a transfer for each reshard op, in order, and notes it in the op's
  // attributes.
  absl::Status Prepare(absl::Span<const ReshardStep> steps,
                       const ProcessMesh& mesh, Communicator& world,
                       ir::Function& function);

  // For a prepared op, or its start or its wait. Null for any other op.
  Entry* Find(const ir::Op& op);

  // After a failed step, cancels those in flight so that they let go of the
  // arena. They can be started again.
  void AbandonUnfinished();

 private:
  std::deque<Entry> entries_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_TRANSFERS_H_
