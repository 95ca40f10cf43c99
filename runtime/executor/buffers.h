#ifndef REGATTA_RUNTIME_EXECUTOR_BUFFERS_H_
#define REGATTA_RUNTIME_EXECUTOR_BUFFERS_H_

#include <vector>

#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/executor/arena_plan.h"

namespace regatta {

struct BufferAssignment {
  std::vector<Buffer> buffers;

  // Indices into `buffers`, or -1: parameters and constants have none.
  std::vector<int> of_value;
  std::vector<int> of_scratch;  // For each op.
};

// Decides which values share a buffer. `kernels` has one entry for each op,
// null for a constant and for a reshape that aliases its operand.
BufferAssignment AssignBuffers(const ir::Function& function,
                               absl::Span<const cpu::Kernel* const> kernels);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_EXECUTOR_BUFFERS_H_
