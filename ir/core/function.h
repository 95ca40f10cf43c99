#ifndef REGATTA_IR_CORE_FUNCTION_H_
#define REGATTA_IR_CORE_FUNCTION_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"

namespace regatta::ir {

// An index into Function::values.
using ValueId = int32_t;
using ValueIds = absl::InlinedVector<ValueId, 4>;
inline constexpr ValueId kNoValue = -1;

// The Paddle op that a core op was lowered from, for messages and reports.
struct Origin {
  std::string op_type;  // Such as "layer_norm".
  std::string name;     // Of that op's first output.

  // How its OperatorDistAttr asks for it to be run. Of the ops that are ready,
  // the lowest priority runs first. An empty stream is the default one.
  std::string execution_stream;
  int64_t scheduling_priority = 0;
  bool is_recompute = false;
};

struct Function;

struct Op {
  std::string type;
  ValueIds inputs;
  ValueIds outputs;
  Attrs attrs;
  std::shared_ptr<const Origin> origin;  // May be null.

  // The bodies of `if` and `while`. They see only their own inputs.
  std::vector<std::shared_ptr<const Function>> regions;
};

// A name by which users know a value.
struct Binding {
  std::string name;
  ValueId value = kNoValue;
};

// A computation in core ops. Where a Graph keeps Paddle's named, rewritable
// vars, here each value is defined once, has a known shape and is found by
// index, which is what lets later stages handle 100,000 ops in a moment.
struct Function {
  Function();
  Function(const Function&);
  Function(Function&&) noexcept;
  Function& operator=(const Function&);
  Function& operator=(Function&&) noexcept;
  ~Function();

  ValueId AddValue(TensorType type);

  // Appends `op` with new outputs of the given types, and returns those.
  ValueIds AddOp(Op op, absl::Span<const TensorType> output_types);

  const TensorType& TypeOf(ValueId value) const { return values[value]; }
  std::vector<TensorType> TypesOf(absl::Span<const ValueId> ids) const;

  // For each value, the index of the op that defines it, or -1.
  std::vector<int> Producers() const;

  // For each value, how many operands and function outputs read it.
  std::vector<int> UseCounts() const;

  // Passes may leave behind values that nothing defines or reads.
  std::vector<TensorType> values;
  std::vector<Op> ops;  // Each comes after those that define its inputs.

  std::vector<Binding> inputs;
  std::vector<Binding> parameters;   // Weights: never constants.
  std::vector<Binding> outputs;      // Any values, even inputs or repeats.
  std::vector<Binding> activations;  // The Paddle vars between, for pins.
};

// "layer_norm 'layer_norm_3.tmp_2'", or the core type if there is no origin.
std::string DescribeOp(const Op& op);

}  // namespace regatta::ir

#endif  // REGATTA_IR_CORE_FUNCTION_H_
