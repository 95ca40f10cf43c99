#ifndef REGATTA_PADDLE2CINN_LOWER_ELEMENTWISE_H_
#define REGATTA_PADDLE2CINN_LOWER_ELEMENTWISE_H_

// The core ops' arithmetic on single elements, in the loop IR.

#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "paddle2cinn/loop/body.h"
#include "paddle2cinn/loop/expr.h"

namespace regatta::cinn {

// Whether the functions below know this elementwise or reducing op.
bool HasArithmeticFor(std::string_view type);

// `dtype` is the result's, and `approximate` is gelu's attribute.
Expr LowerElementwise(std::string_view type, DataType dtype, bool approximate,
                      absl::Span<const Expr> operands);

// The same where the last operand is a constant, if there is a quicker way.
std::optional<Expr> LowerWithConstant(std::string_view type, Expr first,
                                      double last);

// How a reducing op combines two elements. Empty for other ops.
std::optional<Opcode> ReductionOpcode(std::string_view type);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_LOWER_ELEMENTWISE_H_
