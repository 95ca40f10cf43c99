#ifndef REGATTA_OPS_PASSES_FOLDING_H_
#define REGATTA_OPS_PASSES_FOLDING_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "ir/core/function.h"
#include "ops/defs/op_def.h"

// When an op can be left out or computed early. The builder and the passes
// agree on this.

namespace regatta::ops {

inline constexpr int64_t kMaxFoldedElements = int64_t{1} << 16;

// Whether the op's results follow from its type, operands and attributes alone.
bool IsPure(const ir::Op& op);

// Whether the op's only result, of type `outputs[0]`, is its only operand.
bool IsIdentity(const ir::Op& op, Types inputs, Types outputs);

// Whether the results have at most kMaxFoldedElements, or no more than the
// operands.
bool IsWorthFolding(Types inputs, Types outputs);

// An op that gives `value` in place of a result of `replaced`.
ir::Op ConstantFor(const ir::Op& replaced, Tensor value);

// Puts the Paddle op, if there is one, before an error's message.
absl::Status WithOrigin(const absl::Status& error,
                        const std::shared_ptr<const ir::Origin>& origin);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_FOLDING_H_
