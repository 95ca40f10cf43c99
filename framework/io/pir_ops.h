#ifndef REGATTA_FRAMEWORK_IO_PIR_OPS_H_
#define REGATTA_FRAMEWORK_IO_PIR_OPS_H_

// What reading a PIR file needs to know about particular ops.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "framework/op_desc.h"

namespace regatta {

// The file version of Paddle 3.3. Later ones may change what an op means.
inline constexpr int64_t kNewestPirVersion = 4;

// "pd_op.matmul" for the file's "1.matmul".
std::string ExpandPirOpType(std::string_view short_type);

// Adds the attributes that `op` gained after file version `version`. Paddle's
// other patches only widen numbers, which Attribute::As hides.
void PatchPirOp(int64_t version, OpDesc& op);

// The position of the operand that a result overwrites, if it does.
std::optional<size_t> OverwrittenOperand(const OpDesc& op, size_t result);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_PIR_OPS_H_
