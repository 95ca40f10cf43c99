#ifndef REGATTA_OPS_PASSES_SIMPLIFY_H_
#define REGATTA_OPS_PASSES_SIMPLIFY_H_

#include "absl/status/status.h"
#include "ir/core/function.h"
#include "ir/passes/pass_manager.h"

// Passes over a function that Verify accepts. Each takes linear time. Values
// keep their ids, and bindings follow a value that another replaces.

namespace regatta::ops {

// Computes the ops whose operands are all constants, unless they are random or
// the result is large (see Builder), and drops ops that change nothing.
absl::Status FoldConstants(ir::Function& function);

// Makes one op of a reshape of a reshape, or of a transpose of a transpose, and
// none if they cancel.
void MergeReshapesAndTransposes(ir::Function& function);

// Keeps the first of the ops with equal types, operands and attributes. Random
// ops, those with regions and those without a definition are never merged.
void RemoveCommonSubexpressions(ir::Function& function);

// Removes the ops, parameters and activations that no output needs. Inputs
// stay.
void RemoveDeadCode(ir::Function& function);

// Verifies `function`, then runs all of the above, in regions too. `observer`
// sees it after each pass.
absl::Status Simplify(ir::Function& function,
                      const ir::PassObserver& observer = nullptr);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_SIMPLIFY_H_
