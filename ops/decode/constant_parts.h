#ifndef REGATTA_OPS_DECODE_CONSTANT_PARTS_H_
#define REGATTA_OPS_DECODE_CONSTANT_PARTS_H_

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/selection.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/passes/builder.h"

namespace regatta::ops {

// Computes a part of a value that depends on constants alone, such as a corner
// of a mask, without the rest where its ops allow that.
class ConstantParts {
 public:
  explicit ConstantParts(ir::Function function);

  bool IsKnown(ir::ValueId value) const { return builder_.IsKnown(value); }
  absl::StatusOr<Tensor> Compute(ir::ValueId value, const Selection& part);

 private:
  // The parts of the operands that give `part` of the result.
  std::optional<std::vector<Selection>> OperandParts(
      const ir::Op& op, const Selection& part) const;

  ir::Function function_;
  const std::vector<int> producers_;
  Builder builder_;
  std::map<ir::ValueId, std::pair<Selection, Tensor>> latest_;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DECODE_CONSTANT_PARTS_H_
