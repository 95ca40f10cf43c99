#ifndef REGATTA_OPS_PASSES_BUILDER_H_
#define REGATTA_OPS_PASSES_BUILDER_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"

namespace regatta::ops {

// Appends core ops to a function, folding constants and dropping identities as
// it goes. What folding leaves unused is for RemoveDeadCode.
//
// The first error sticks. After it, nothing is appended and every call still
// returns a value that the other calls accept, so a lowering reads as
// straight-line code and its caller looks at `status()` once. Such a value is a
// float32 scalar: read sizes with `Dim`, or check the rank before indexing.
class Builder {
 public:
  // `function` outlives the builder. Inputs, parameters and ops may be added to
  // it directly meanwhile, but nothing may be changed or removed.
  explicit Builder(ir::Function& function);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  // The Paddle op that the next ops and errors belong to. May be null.
  void SetOrigin(std::shared_ptr<const ir::Origin> origin);

  // Emits an op and returns its first result.
  ir::ValueId Emit(std::string_view type, absl::Span<const ir::ValueId> inputs,
                   ir::Attrs attrs = {});

  // Emits an op that has `count` results.
  ir::ValueIds EmitMany(std::string_view type,
                        absl::Span<const ir::ValueId> inputs, ir::Attrs attrs,
                        int count);

  ir::ValueId Constant(Tensor value);

  // Scalars, converted as by `cast`.
  ir::ValueId Scalar(DataType dtype, double value);
  ir::ValueId IntScalar(DataType dtype, int64_t value);
  ir::ValueId ScalarLike(ir::ValueId like, double value);

  // A constant int64 vector.
  ir::ValueId IntVector(absl::Span<const int64_t> values);

  // A scalar, broadcast.
  ir::ValueId Full(const TensorType& type, double value);

  // References stay valid for as long as the builder.
  const TensorType& TypeOf(ir::ValueId value) const;
  const Shape& ShapeOf(ir::ValueId value) const { return TypeOf(value).shape; }
  DataType DataTypeOf(ir::ValueId value) const { return TypeOf(value).dtype; }
  int RankOf(ir::ValueId value) const { return TypeOf(value).rank(); }

  // The size along `axis`, which may count from the end. If there is no such
  // axis, fails and returns 1.
  int64_t Dim(ir::ValueId value, int64_t axis);

  // The contents of a value that has been folded, or else null. A result is not
  // folded if it has over 65,536 elements and more than its operands together.
  const Tensor* ConstantValue(ir::ValueId value) const;

  // Whether `value` depends on constants alone, folded or not.
  bool IsKnown(ir::ValueId value) const;

  // The contents of a known value, computed now if need be. If it is not known,
  // or that takes more than kMaxDemandedElements in all, fails with a message
  // about `what` (such as "the shape") and returns an empty vector.
  Tensor DemandConstant(ir::ValueId value, std::string_view what);

  static constexpr int64_t kMaxDemandedElements = int64_t{1} << 26;

  // Records `error`, with the origin's name before it, unless there already is
  // one. Text alone is an InvalidArgument. Returns a stand-in value.
  ir::ValueId Fail(const absl::Status& error);
  ir::ValueId Fail(std::string_view message);

  bool ok() const { return status().ok(); }
  const absl::Status& status() const;
  // Lets the builder go on. Stand-ins stay what they are.
  void ClearError();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_BUILDER_H_
