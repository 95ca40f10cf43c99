#ifndef REGATTA_IR_ANALYSIS_BUFFERS_H_
#define REGATTA_IR_ANALYSIS_BUFFERS_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "ir/analysis/arena_plan.h"
#include "ir/analysis/caller_buffers.h"
#include "ir/core/function.h"

namespace regatta::ir {

// How an op uses memory, on any device.
struct MemoryUse {
  enum class Kind : uint8_t {
    kKernel,    // It runs, and writes its results.
    kAlias,     // Its result is its first operand's bytes.
    kConstant,  // Its result lies outside the arena.
  };

  Kind kind = Kind::kKernel;
  int64_t scratch_bytes = 0;

  // Pairs of an operand and a result that the kernel could write over it. It
  // does so only if they have one size, and nothing else still reads the bytes.
  std::vector<std::pair<int, int>> may_overwrite;
};

struct BufferAssignment {
  std::vector<Buffer> buffers;

  // The first so many stand for the caller's inputs and then its outputs, and
  // have no bytes.
  int caller_count = 0;

  // Indices into `buffers`, or -1: parameters and constants have none.
  std::vector<int> of_value;
  std::vector<int> of_scratch;  // For each op.

  // For each of the caller's outputs, the buffer where it must end up. One that
  // could not be computed there is left where it can be copied from after the
  // last op, in any order.
  std::vector<int> destinations;
};

// Decides which values share a buffer. `uses` has one entry for each op.
BufferAssignment AssignBuffers(const Function& function,
                               absl::Span<const MemoryUse> uses,
                               const CallerBuffers& caller = {});

}  // namespace regatta::ir

#endif  // REGATTA_IR_ANALYSIS_BUFFERS_H_
