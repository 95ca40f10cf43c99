#ifndef REGATTA_OPS_PASSES_EVALUATE_H_
#define REGATTA_OPS_PASSES_EVALUATE_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"

// A slow, simple interpreter, by each op's `evaluate`.

namespace regatta::ops {

// Infers, allocates and computes the results of one op.
absl::StatusOr<std::vector<Tensor>> EvaluateOp(std::string_view type,
                                               absl::Span<const Tensor> inputs,
                                               const ir::Attrs& attrs = {});

// The outputs of `function`. Tensors are in the order of its bindings. Other
// values are freed after their last use.
absl::StatusOr<std::vector<Tensor>> Evaluate(
    const ir::Function& function, absl::Span<const Tensor> inputs,
    absl::Span<const Tensor> parameters = {});

// Every value, by id. One that nothing defines is empty.
absl::StatusOr<std::vector<Tensor>> EvaluateAllValues(
    const ir::Function& function, absl::Span<const Tensor> inputs,
    absl::Span<const Tensor> parameters = {});

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_EVALUATE_H_
