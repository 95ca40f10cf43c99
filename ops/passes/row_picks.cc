#include "ops/passes/row_picks.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "framework/base/status_macros.h"
#include "ops/defs/queries.h"
#include "ops/passes/builder.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/simplify.h"

namespace regatta::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMaxDepth = 32;

// Of each element of an integer tensor, in float64.
struct Bounds {
  Tensor low;
  Tensor high;
};

class BoundFinder {
 public:
  explicit BoundFinder(const ir::Function& function)
      : function_(function), producers_(function.Producers()) {}

  Bounds Of(ir::ValueId value, int depth = 0) {
    if (const auto known = found_.find(value); known != found_.end()) {
      return known->second;
    }
    const TensorType& type = function_.TypeOf(value);
    const bool is_index =
        type.dtype == DataType::kInt64 || type.dtype == DataType::kInt32;
    Bounds bounds = Between(value, -kInfinity, kInfinity);
    if (is_index && type.num_elements() > 0 && producers_[value] >= 0 &&
        depth < kMaxDepth) {
      bounds =
          Derive(function_.ops[producers_[value]], depth + 1).value_or(bounds);
    }
    return found_[value] = bounds;
  }

 private:
  Bounds Between(ir::ValueId value, double low, double high) const {
    const TensorType type{DataType::kFloat64, function_.TypeOf(value).shape};
    return {Tensor::Full(type, low), Tensor::Full(type, high)};
  }

  static double Least(const Bounds& bounds) {
    return std::ranges::min(bounds.low.ToDoubles());
  }
  static double Most(const Bounds& bounds) {
    return std::ranges::max(bounds.high.ToDoubles());
  }

  absl::StatusOr<Bounds> Derive(const ir::Op& op, int depth) {
    const ir::ValueId result = op.outputs[0];
    if (const Tensor* literal = ConstantValue(op)) {
      const Tensor exact = Tensor::FromDoubles(
          {DataType::kFloat64, literal->shape()}, literal->ToDoubles());
      return Bounds{exact, exact};
    }
    if (KindOf(op) == OpKind::kCast) return Of(op.inputs[0], depth);
    if (op.type == "mod") {
      const Bounds divisor = Of(op.inputs[1], depth);
      if (Least(divisor) > 0) return Between(result, 0, Most(divisor) - 1);
    }
    if (op.type == "gather" &&
        function_.TypeOf(op.inputs[0]).num_elements() > 0) {
      return Pick(op, Of(op.inputs[0], depth), Of(op.inputs[1], depth));
    }
    bool is_monotonic = PropertiesOf(op).is_monotonic;
    if (op.type == "mul") {
      is_monotonic = Least(Of(op.inputs[0], depth)) >= 0 &&
                     Least(Of(op.inputs[1], depth)) >= 0;
    }
    if (!is_monotonic) return Between(result, -kInfinity, kInfinity);
    std::vector<Tensor> lows;
    std::vector<Tensor> highs;
    for (const ir::ValueId input : op.inputs) {
      const Bounds operand = Of(input, depth);
      lows.push_back(operand.low);
      highs.push_back(operand.high);
    }
    REGATTA_ASSIGN_OR_RETURN(lows, EvaluateOp(op.type, lows, op.attrs));
    REGATTA_ASSIGN_OR_RETURN(highs, EvaluateOp(op.type, highs, op.attrs));
    return Bounds{lows[0], highs[0]};
  }

  absl::StatusOr<Bounds> Pick(const ir::Op& gather, const Bounds& table,
                              const Bounds& indices) const {
    if (indices.low != indices.high || table.low != table.high) {
      return Between(gather.outputs[0], Least(table), Most(table));
    }
    const Tensor exact = Tensor::FromDoubles(
        {DataType::kInt64, indices.low.shape()}, indices.low.ToDoubles());
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<Tensor> picked,
        EvaluateOp(gather.type, {table.low, exact}, gather.attrs));
    return Bounds{picked[0], picked[0]};
  }

  const ir::Function& function_;
  const std::vector<int> producers_;
  absl::flat_hash_map<ir::ValueId, Bounds> found_;
};

// Whether row r of the op's indices lies in the r-th equal part of operand 0.
bool StaysInRows(const ir::Function& function, const ir::Op& op,
                 BoundFinder& finder) {
  const TensorType& x = function.TypeOf(op.inputs[0]);
  const TensorType& indices = function.TypeOf(op.inputs[1]);
  if (op.attrs.Int("axis") != 0 || x.num_elements() == 0 ||
      indices.num_elements() < 2 || x.shape[0] % indices.shape[0] != 0) {
    return false;
  }
  const int64_t part = x.shape[0] / indices.shape[0];
  const int64_t picks = indices.num_elements() / indices.shape[0];
  const Bounds bounds = finder.Of(op.inputs[1]);
  for (int64_t i = 0; i < indices.num_elements(); ++i) {
    const int64_t first = i / picks * part;
    const bool stays =
        bounds.low.data<double>()[i] >= static_cast<double>(first) &&
        bounds.high.data<double>()[i] < static_cast<double>(first + part);
    if (!stays) return false;
  }
  return indices.shape[0] > 1;
}

// Emits the same along axis 1 of [rows, part, rest], and makes `op` a reshape.
void Rewrite(ir::Op& op, Builder& builder) {
  builder.SetOrigin(op.origin);
  const Shape& x = builder.ShapeOf(op.inputs[0]);
  const TensorType& indices = builder.TypeOf(op.inputs[1]);
  const int64_t rows = indices.shape[0];
  const int64_t part = x[0] / rows;
  const Shape picked{rows, indices.num_elements() / rows,
                     NumElements(x) / x[0]};
  const auto reshape = [&](ir::ValueId value, const Shape& shape) {
    return builder.Emit("reshape", {value}, {{"shape", shape}});
  };
  const ir::ValueId within = builder.Emit(
      "mod", {op.inputs[1], builder.IntScalar(indices.dtype, part)});
  ir::ValueIds operands{
      reshape(op.inputs[0], {rows, part, picked[2]}),
      builder.Emit("broadcast", {reshape(within, {rows, picked[1], 1})},
                   {{"shape", picked}})};
  if (op.type == "scatter") operands.push_back(reshape(op.inputs[2], picked));
  op.attrs.Set("axis", int64_t{1});
  op.inputs = {builder.Emit(op.type + "_elements", operands, op.attrs)};
  op.type = "reshape";
  op.attrs = {{"shape", builder.ShapeOf(op.outputs[0])}};
}

}  // namespace

absl::Status PickWithinRows(ir::Function& function,
                            const std::vector<bool>& is_activation) {
  std::vector<bool> stays(function.ops.size());
  BoundFinder finder(function);
  for (size_t i = 0; i < stays.size(); ++i) {
    const ir::Op& op = function.ops[i];
    stays[i] = ((op.type == "gather" && is_activation[op.inputs[0]]) ||
                (op.type == "scatter" && is_activation[op.outputs[0]])) &&
               StaysInRows(function, op, finder);
  }
  if (std::ranges::count(stays, true) == 0) return absl::OkStatus();
  std::vector<ir::Op> ops = std::exchange(function.ops, {});
  Builder builder(function);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (stays[i]) Rewrite(ops[i], builder);
    function.ops.push_back(std::move(ops[i]));
  }
  REGATTA_RETURN_IF_ERROR(builder.status());
  return Simplify(function);
}

}  // namespace regatta::ops
