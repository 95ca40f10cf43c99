#ifndef REGATTA_AUTO_PARALLEL_COST_TRACE_H_
#define REGATTA_AUTO_PARALLEL_COST_TRACE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/op_kinds.h"
#include "ir/core/function.h"
#include "ir/core/module.h"
#include "ops/autodiff/differentiate.h"

namespace regatta::cost {

enum class Pass : uint8_t { kForward, kRecompute, kBackward };

// A tensor's *slot* says which operand or result of a forward op it is split
// like: the operands count from 0, and the results follow.
inline constexpr int kNoSlot = -1;

struct TracedOp {
  const ir::Op* source = nullptr;  // Null for storing a weight's gradient.
  OpKind kind = OpKind::kElementwise;
  Pass pass = Pass::kForward;
  int owner = 0;       // The forward op that it is, repeats or differentiates.
  ir::ValueIds slots;  // Of the owner, for its own operands and then results.
};

enum class Residence : uint8_t {
  kArena,
  kWeight,     // A parameter, a constant, or what is made of them at load.
  kSaved,      // From the forward pass to the backward one.
  kGradient,   // A weight's, summed over microbatches.
  kRegisters,  // Inside fused attention.
};

struct TracedValue {
  Residence residence = Residence::kArena;
  bool ends_attention = false;  // A fused kernel writes it in any order.

  // The forward value that it is, repeats, or is a gradient of; if any.
  ir::ValueId like = ir::kNoValue;
};

// All that one microbatch runs, in order and unsplit. The forward function's
// ops and values come first, with their indices.
struct Trace {
  // Its ops have only operands and results, and none if they run at load.
  ir::Function function;
  const ir::Function* sources = nullptr;  // Holds the ops' sources.
  std::vector<TracedOp> ops;
  std::vector<TracedValue> values;
};

Trace TraceInference(const ir::Function& function, bool fused_attention);

Trace TraceTraining(const ir::Module& module,
                    const ops::GradientGraph& gradients,
                    const std::vector<bool>& recomputed, bool accumulates,
                    const CostOptions& options);

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_TRACE_H_
