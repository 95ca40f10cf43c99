#ifndef REGATTA_OPS_REWRITE_TRACE_H_
#define REGATTA_OPS_REWRITE_TRACE_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "ir/core/function.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/view.h"

namespace regatta::rewrite {

// A value as a view of an earlier one.
struct Traced {
  ir::ValueId base = ir::kNoValue;
  fused::View view;
};

// Looks back from `value`, which is not empty, through reshapes, transposes,
// slices and broadcasts. Gives the farthest view that `accept` takes, or else
// `value` itself.
Traced Trace(const Editor& editor, ir::ValueId value,
             absl::FunctionRef<bool(const fused::View&)> accept);

// If `op` only multiplies or divides one operand by a finite, non-zero number.
struct Scaling {
  ir::ValueId operand = ir::kNoValue;
  double factor = 1;
};
std::optional<Scaling> AsScaling(const Editor& editor, const ir::Op& op);

// Makes a reshape of each transpose that, with those before it, moves nothing.
void CancelTransposes(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_TRACE_H_
