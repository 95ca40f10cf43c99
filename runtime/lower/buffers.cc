#include "runtime/lower/buffers.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "ir/analysis/liveness.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/lower/arena_plan.h"
#include "runtime/lower/order.h"

namespace regatta {
namespace {

constexpr int kNone = -1;

// Values that are aliases of one another have one *root*, the first of them.
class Assigner {
 public:
  Assigner(const ir::Function& function,
           absl::Span<const cpu::Kernel* const> kernels)
      : function_(function),
        kernels_(kernels),
        ranges_(ir::ComputeLiveness(function)),
        roots_(function.values.size()),
        wanted_(function.values.size(), kNone),
        assigned_{.of_value = std::vector<int>(function.values.size(), kNone),
                  .of_scratch = std::vector<int>(function.ops.size(), kNone)} {
    std::iota(roots_.begin(), roots_.end(), 0);
    for (int index = 0; index < std::ssize(function.ops); ++index) {
      if (!IsAlias(index)) continue;
      const ir::Op& op = function.ops[index];
      const ir::ValueId root = roots_[op.outputs[0]] = roots_[op.inputs[0]];
      ranges_[root].last =
          std::max(ranges_[root].last, ranges_[op.outputs[0]].last);
    }
    for (const ir::Binding& input : function.inputs) Place(input.value, kNone);
  }

  void UseCallerBuffers(const CallerBuffers& caller) {
    std::vector<int> places;
    for (const ir::Binding& output : function_.outputs) {
      places.push_back(Add({function_.TypeOf(output.value).byte_size()}));
    }
    assigned_.caller_count = static_cast<int>(assigned_.buffers.size());
    for (const auto& [output, input] : caller.in_place) places[output] = input;
    for (size_t i = 0; i < places.size(); ++i) {
      wanted_[roots_[function_.outputs[i].value]] = places[i];
    }
    for (int index = std::ssize(function_.ops) - 1; index >= 0; --index) {
      if (kernels_[index] == nullptr || IsAlias(index)) continue;
      for (int i = 0; i < std::ssize(function_.ops[index].outputs); ++i) {
        PassWishBack(index, i);
      }
    }
  }

  BufferAssignment Assign() && {
    for (int index = 0; index < std::ssize(function_.ops); ++index) {
      const ir::Op& op = function_.ops[index];
      if (IsAlias(index)) {
        assigned_.of_value[op.outputs[0]] = assigned_.of_value[op.inputs[0]];
      }
      if (kernels_[index] == nullptr || IsAlias(index)) continue;
      for (int i = 0; i < std::ssize(op.outputs); ++i) {
        Place(op.outputs[i], FindBuffer(index, i));
      }
      if (const int64_t bytes = kernels_[index]->scratch_bytes(); bytes > 0) {
        assigned_.of_scratch[index] = Add({bytes, {index, index}});
      }
    }
    for (int i = 0; i < assigned_.caller_count; ++i) assigned_.buffers[i] = {};
    return std::move(assigned_);
  }

 private:
  bool IsAlias(int index) const {
    const std::string& type = function_.ops[index].type;
    return type == kWaitOp ||
           (kernels_[index] == nullptr && type != "constant");
  }

  int Add(Buffer buffer) {
    assigned_.buffers.push_back(buffer);
    return static_cast<int>(assigned_.buffers.size()) - 1;
  }

  void Place(ir::ValueId value, int buffer) {
    if (buffer == kNone) {
      buffer = Add({function_.TypeOf(value).byte_size(), ranges_[value]});
    }
    assigned_.buffers[buffer].range.last = ranges_[value].last;
    assigned_.of_value[value] = buffer;
  }

  // Whether op `index` is the last to read its operand, reads it only as that
  // operand, and may write its result over it.
  bool CanOverwrite(int index, int operand, int result) const {
    const ir::Op& op = function_.ops[index];
    const ir::ValueId root = roots_[op.inputs[operand]];
    return ranges_[root].last == index &&
           function_.TypeOf(root).byte_size() ==
               function_.TypeOf(op.outputs[result]).byte_size() &&
           kernels_[index]->CanOverwriteWith(operand, result) &&
           std::ranges::count(op.inputs, root, [&](ir::ValueId input) {
             return roots_[input];
           }) == 1;
  }

  // An operand that an output overwrites is best born in the output's place.
  void PassWishBack(int index, int result) {
    const ir::Op& op = function_.ops[index];
    const int place = wanted_[op.outputs[result]];
    if (place == kNone) return;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const ir::ValueId root = roots_[op.inputs[i]];
      if (ranges_[root].first >=
              std::max(assigned_.buffers[place].range.last, 0) &&
          wanted_[root] == kNone && CanOverwrite(index, i, result)) {
        wanted_[root] = place;
        return;
      }
    }
  }

  // An existing buffer for a result of op `index`, if there is one.
  int FindBuffer(int index, int result) const {
    const ir::Op& op = function_.ops[index];
    const int place = wanted_[op.outputs[result]];
    if (place != kNone && assigned_.buffers[place].range.last < index) {
      return place;
    }
    int found = kNone;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const int buffer = assigned_.of_value[op.inputs[i]];
      const auto has_it = [&](ir::ValueId value) {
        return assigned_.of_value[value] == buffer;
      };
      if (buffer == kNone || !CanOverwrite(index, i, result) ||
          std::ranges::any_of(op.outputs, has_it)) {
        continue;
      }
      if (buffer == place) return place;
      if (found == kNone && buffer >= assigned_.caller_count) found = buffer;
    }
    return found;
  }

  const ir::Function& function_;
  absl::Span<const cpu::Kernel* const> kernels_;
  std::vector<ir::LiveRange> ranges_;  // A root's covers its aliases.
  std::vector<ir::ValueId> roots_;
  std::vector<int> wanted_;  // By root: the caller's buffer that it should get.
  BufferAssignment assigned_;
};

}  // namespace

BufferAssignment AssignBuffers(const ir::Function& function,
                               absl::Span<const cpu::Kernel* const> kernels,
                               const std::optional<CallerBuffers>& caller) {
  Assigner assigner(function, kernels);
  if (caller) assigner.UseCallerBuffers(*caller);
  return std::move(assigner).Assign();
}

void CopyDisplacedInputs(const CallerBuffers& caller, ir::Function& function) {
  std::vector<int> displacer(function.values.size(), kNone);
  for (const auto& [output, input] : caller.in_place) {
    displacer[function.inputs[input].value] = output;
  }
  for (const ir::Op& op : function.ops) {
    if (op.type == "reshape")
      displacer[op.outputs[0]] = displacer[op.inputs[0]];
  }
  for (int i = 0; i < std::ssize(function.outputs); ++i) {
    ir::ValueId& value = function.outputs[i].value;
    if (displacer[value] == kNone || displacer[value] == i) continue;
    const TensorType type = function.TypeOf(value);
    value = function.AddOp({"broadcast", {value}, {}, {{"shape", type.shape}}},
                           {type})[0];
  }
}

}  // namespace regatta
