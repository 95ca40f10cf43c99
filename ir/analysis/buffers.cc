#include "ir/analysis/buffers.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/types/span.h"
#include "ir/analysis/liveness.h"
#include "ir/core/function.h"

namespace regatta::ir {
namespace {

constexpr int kNone = -1;

// Values that are aliases of one another have one *root*, the first of them.
class Assigner {
 public:
  Assigner(const Function& function, absl::Span<const MemoryUse> uses)
      : function_(function),
        uses_(uses),
        ranges_(ComputeLiveness(function)),
        roots_(function.values.size()),
        wanted_(function.values.size(), kNone),
        assigned_{.of_value = std::vector<int>(function.values.size(), kNone),
                  .of_scratch = std::vector<int>(function.ops.size(), kNone)} {
    std::iota(roots_.begin(), roots_.end(), 0);
    for (int index = 0; index < std::ssize(function.ops); ++index) {
      if (!IsAlias(index)) continue;
      const Op& op = function.ops[index];
      const ValueId root = roots_[op.outputs[0]] = roots_[op.inputs[0]];
      ranges_[root].last =
          std::max(ranges_[root].last, ranges_[op.outputs[0]].last);
    }
  }

  void PlaceArguments(const CallerBuffers& caller) {
    const auto inputs = absl::MakeConstSpan(function_.inputs);
    const auto outputs =
        absl::MakeConstSpan(function_.outputs).last(caller.outputs);
    for (const Binding& input : inputs.last(caller.inputs)) {
      Place(input.value, kNone);
    }
    std::vector<int>& places = assigned_.destinations;
    for (const Binding& output : outputs) {
      places.push_back(Add({function_.TypeOf(output.value).byte_size()}));
    }
    assigned_.caller_count = static_cast<int>(assigned_.buffers.size());
    for (const Binding& input : inputs.first(inputs.size() - caller.inputs)) {
      Place(input.value, kNone);
    }
    for (const auto& [output, input] : caller.in_place) places[output] = input;
    for (size_t i = 0; i < places.size(); ++i) {
      wanted_[roots_[outputs[i].value]] = places[i];
    }
    for (int index = std::ssize(function_.ops) - 1; index >= 0; --index) {
      if (uses_[index].kind != MemoryUse::Kind::kKernel) continue;
      for (int i = 0; i < std::ssize(function_.ops[index].outputs); ++i) {
        PassWishBack(index, i);
      }
    }
  }

  BufferAssignment Assign() && {
    for (int index = 0; index < std::ssize(function_.ops); ++index) {
      const Op& op = function_.ops[index];
      if (IsAlias(index)) {
        assigned_.of_value[op.outputs[0]] = assigned_.of_value[op.inputs[0]];
      }
      if (uses_[index].kind != MemoryUse::Kind::kKernel) continue;
      for (int i = 0; i < std::ssize(op.outputs); ++i) {
        Place(op.outputs[i], FindBuffer(index, i));
      }
      if (const int64_t bytes = uses_[index].scratch_bytes; bytes > 0) {
        assigned_.of_scratch[index] = Add({bytes, {index, index}});
      }
    }
    for (int i = 0; i < assigned_.caller_count; ++i) assigned_.buffers[i] = {};
    return std::move(assigned_);
  }

 private:
  bool IsAlias(int index) const {
    return uses_[index].kind == MemoryUse::Kind::kAlias;
  }

  int Add(Buffer buffer) {
    assigned_.buffers.push_back(buffer);
    return static_cast<int>(assigned_.buffers.size()) - 1;
  }

  void Place(ValueId value, int buffer) {
    if (buffer == kNone) {
      buffer = Add({function_.TypeOf(value).byte_size(), ranges_[value]});
    }
    assigned_.buffers[buffer].range.last = ranges_[value].last;
    assigned_.of_value[value] = buffer;
  }

  // Whether op `index` is the last to read its operand, reads it only as that
  // operand, and may write its result over it.
  bool CanOverwrite(int index, int operand, int result) const {
    const Op& op = function_.ops[index];
    const ValueId root = roots_[op.inputs[operand]];
    return ranges_[root].last == index &&
           function_.TypeOf(root).byte_size() ==
               function_.TypeOf(op.outputs[result]).byte_size() &&
           absl::c_linear_search(uses_[index].may_overwrite,
                                 std::pair(operand, result)) &&
           std::ranges::count(op.inputs, root, [&](ValueId input) {
             return roots_[input];
           }) == 1;
  }

  // An operand that an output overwrites is best born in the output's place.
  void PassWishBack(int index, int result) {
    const Op& op = function_.ops[index];
    const int place = wanted_[op.outputs[result]];
    if (place == kNone) return;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const ValueId root = roots_[op.inputs[i]];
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
    const Op& op = function_.ops[index];
    const int place = wanted_[op.outputs[result]];
    if (place != kNone && assigned_.buffers[place].range.last < index) {
      return place;
    }
    int found = kNone;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const int buffer = assigned_.of_value[op.inputs[i]];
      const auto has_it = [&](ValueId value) {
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

  const Function& function_;
  absl::Span<const MemoryUse> uses_;
  std::vector<LiveRange> ranges_;  // A root's covers its aliases.
  std::vector<ValueId> roots_;
  std::vector<int> wanted_;  // By root: the caller's buffer that it should get.
  BufferAssignment assigned_;
};

}  // namespace

BufferAssignment AssignBuffers(const Function& function,
                               absl::Span<const MemoryUse> uses,
                               const CallerBuffers& caller) {
  Assigner assigner(function, uses);
  assigner.PlaceArguments(caller);
  return std::move(assigner).Assign();
}

}  // namespace regatta::ir
