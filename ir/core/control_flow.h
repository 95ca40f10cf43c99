#ifndef REGATTA_IR_CORE_CONTROL_FLOW_H_
#define REGATTA_IR_CORE_CONTROL_FLOW_H_

#include <cstddef>
#include <string_view>

#include "ir/core/function.h"

// The two ops of control flow. Operand 0 is a bool of one element. A region
// has one input for each of its op's operands and one output for each of its
// results, and no parameters.

namespace regatta::ir {

// Runs its first region if operand 0 is true, and else its second.
inline constexpr std::string_view kIfOp = "if";

// Has as many *carried* values as results, which start as its first operands.
// For as long as the first of them is true, its region gives their next
// values. The other operands never change.
inline constexpr std::string_view kWhileOp = "while";

inline bool IsControlFlow(const Op& op) {
  return !op.regions.empty() && (op.type == kIfOp || op.type == kWhileOp);
}

// How many values an op carries round. Only a loop has any.
inline size_t NumCarried(const Op& op) {
  return op.type == kWhileOp ? op.outputs.size() : 0;
}
inline bool IsLoop(const Op& op) { return NumCarried(op) > 0; }

// Those that the op itself reads: the predicate, or the carried values.
inline size_t NumLeadingOperands(const Op& op) {
  return IsLoop(op) ? NumCarried(op) : 1;
}

}  // namespace regatta::ir

#endif  // REGATTA_IR_CORE_CONTROL_FLOW_H_
