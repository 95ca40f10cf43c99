#include "runtime/executor/buffers.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/types/span.h"
#include "ir/analysis/liveness.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/executor/arena_plan.h"
#include "runtime/executor/order.h"

namespace regatta {
namespace {

// The buffer of an operand that op `index` is the last to read, and may write
// its first result to; or else -1. A buffer's range already covers all the
// aliases that have been made of it, and later ones would read it later.
int FindOverwritable(const ir::Function& function, int index,
                     const cpu::Kernel& kernel,
                     const BufferAssignment& assigned) {
  const ir::Op& op = function.ops[index];
  for (int i = 0; i < std::ssize(op.inputs); ++i) {
    const int buffer = assigned.of_value[op.inputs[i]];
    if (buffer >= 0 && kernel.CanOverwrite(i) &&
        assigned.buffers[buffer].range.last == index &&
        assigned.buffers[buffer].bytes ==
            function.TypeOf(op.outputs[0]).byte_size() &&
        std::ranges::count(op.inputs, buffer, [&](ir::ValueId input) {
          return assigned.of_value[input];
        }) == 1) {
      return buffer;
    }
  }
  return -1;
}

}  // namespace

BufferAssignment AssignBuffers(const ir::Function& function,
                               absl::Span<const cpu::Kernel* const> kernels) {
  const std::vector<ir::LiveRange> ranges = ir::ComputeLiveness(function);
  BufferAssignment assigned{
      .of_value = std::vector<int>(function.values.size(), -1),
      .of_scratch = std::vector<int>(function.ops.size(), -1)};
  const auto add = [&](Buffer buffer) {
    assigned.buffers.push_back(buffer);
    return static_cast<int>(assigned.buffers.size()) - 1;
  };
  const auto place = [&](ir::ValueId value, int shared) {
    if (shared < 0) {
      shared = add({function.TypeOf(value).byte_size(), ranges[value]});
    }
    int& last = assigned.buffers[shared].range.last;
    last = std::max(last, ranges[value].last);
    assigned.of_value[value] = shared;
  };

  for (const ir::Binding& input : function.inputs) place(input.value, -1);
  for (int index = 0; index < std::ssize(function.ops); ++index) {
    const ir::Op& op = function.ops[index];
    const cpu::Kernel* kernel = kernels[index];
    if (op.type == "constant") continue;
    for (int i = 0; i < std::ssize(op.outputs); ++i) {
      int shared = -1;
      if (kernel == nullptr || op.type == kWaitOp) {
        shared = assigned.of_value[op.inputs[0]];
      } else if (i == 0) {
        shared = FindOverwritable(function, index, *kernel, assigned);
      }
      place(op.outputs[i], shared);
    }
    if (kernel != nullptr && kernel->scratch_bytes() > 0) {
      assigned.of_scratch[index] =
          add({kernel->scratch_bytes(), {index, index}});
    }
  }
  return assigned;
}

}  // namespace regatta
