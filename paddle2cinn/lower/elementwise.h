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

// Here and below, `dtype` is the result's.
bool IsElementwise(std::string_view type, DataType dtype);

// Whether some operands of an elementwise op fail the run.
bool CanFail(std::string_view type, DataType dtype);

// `approximate` is gelu's attribute.
Expr LowerElementwise(std::string_view type, DataType dtype, bool approximate,
                      absl::Span<const Expr> operands);

// A float to a fixed power, if there is a quicker way than `pow`.
std::optional<Expr> LowerPower(Expr base, double exponent);

// How a reducing op combines two elements. Empty for other ops.
std::optional<Opcode> ReductionOpcode(std::string_view type);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_LOWER_ELEMENTWISE_H_
