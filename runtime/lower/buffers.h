#ifndef REGATTA_RUNTIME_LOWER_BUFFERS_H_
#define REGATTA_RUNTIME_LOWER_BUFFERS_H_

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/lower/arena_plan.h"
#include "runtime/lower/caller_buffers.h"

namespace regatta {

struct BufferAssignment {
  std::vector<Buffer> buffers;

  // The first so many stand for the caller's inputs and then its outputs, and
  // have no bytes.
  int caller_count = 0;

  // Indices into `buffers`, or -1: parameters and constants have none.
  std::vector<int> of_value;
  std::vector<int> of_scratch;  // For each op.
};

// Decides which values share a buffer. `kernels` has one entry for each op,
// null for a constant and for a reshape that aliases its operand.
//
// With `caller`, an output that could not be computed in its own place is left
// where it can be copied from after the last op, in any order.
BufferAssignment AssignBuffers(const ir::Function& function,
                               absl::Span<const cpu::Kernel* const> kernels,
                               const std::optional<CallerBuffers>& caller);

// Comes before that. Where an output is an input whose place another output
// takes, appends an op that copies it.
void CopyDisplacedInputs(const CallerBuffers& caller, ir::Function& function);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_BUFFERS_H_
