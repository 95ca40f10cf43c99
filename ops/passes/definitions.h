#ifndef REGATTA_OPS_PASSES_DEFINITIONS_H_
#define REGATTA_OPS_PASSES_DEFINITIONS_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "framework/base/shape.h"
#include "ir/core/function.h"

namespace regatta::ops {

// Whether a double may have rounded the number.
bool IsTooLong(DataType dtype, double number);

// The last two sizes, with 1 for any that is missing.
Shape MatrixShape(const Shape& shape);

// Finds the op that defines a value, in a function that may be growing.
class Definitions {
 public:
  // `function` outlives this. Ops may be appended to it, but not changed.
  explicit Definitions(const ir::Function& function) : function_(function) {}

  const ir::Function& function() const { return function_; }
  Shape ShapeOf(ir::ValueId value) const {
    return function_.TypeOf(value).shape;
  }
  DataType DataTypeOf(ir::ValueId value) const {
    return function_.TypeOf(value).dtype;
  }

  // Null for an input or a weight, or if the op is not of `type`. Valid until
  // the function grows.
  const ir::Op* Find(ir::ValueId value);
  const ir::Op* Find(ir::ValueId value, std::string_view type);

  // The one number that fills a value which follows from constants.
  std::optional<double> ScalarOf(ir::ValueId value);

  // Whether the op broadcasts or reshapes, and leaves each element in its row
  // and column.
  bool KeepsMatrices(const ir::Op& op) const;

 private:
  std::optional<double> ScalarOfResult(const ir::Op& op);

  const ir::Function& function_;
  std::vector<int> producers_;
  size_t seen_ops_ = 0;
  std::map<ir::ValueId, std::optional<double>> scalars_;
  int depth_ = 0;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_DEFINITIONS_H_
