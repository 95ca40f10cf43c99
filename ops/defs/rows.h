#ifndef REGATTA_OPS_DEFS_ROWS_H_
#define REGATTA_OPS_DEFS_ROWS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"

// The loops that the ops' `evaluate` functions share.

namespace regatta::ops {

using Inputs = absl::Span<const Tensor>;
using Outputs = absl::Span<Tensor>;

// A way through a tensor's elements, from element `offset`.
struct Strided {
  const Tensor& tensor;
  Ints strides;
  int64_t offset = 0;
};

// Goes through `tensor` as if it were broadcast to `rank` dimensions.
Strided Broadcast(const Tensor& tensor, size_t rank);

inline constexpr size_t kMaxWalkedTensors = 4;

// `count` elements of each tensor of a walk, at equal steps.
struct Row {
  template <typename T>
  T& At(int tensor, int64_t index) const {
    return reinterpret_cast<T*>(first[tensor])[index * step[tensor]];
  }

  int64_t count = 1;
  std::array<std::byte*, kMaxWalkedTensors> first = {};
  std::array<int64_t, kMaxWalkedTensors> step = {};
};

// Visits the indices of `shape` in row-major order, in rows as long as the
// strides allow. By convention only the first tensor is written.
void ForEachRow(absl::Span<const int64_t> shape,
                absl::Span<const Strided> tensors,
                absl::FunctionRef<void(const Row&)> visit);

// Copies elements of any dtype.
void CopyStrided(absl::Span<const int64_t> shape, const Strided& to,
                 const Strided& from);

// Copies a tensor with as many bytes.
void CopyAll(const Tensor& from, Tensor& to);

// Casts each element to the dtype of `to`, which has as many.
void ConvertAll(const Tensor& from, Tensor& to);

// A shape as the three dimensions before, along and after an axis.
struct AroundAxis {
  AroundAxis(absl::Span<const int64_t> shape, int64_t axis);

  // Visits each line along the axis with its number and its first element's
  // offset. Its elements are `inner` apart.
  void ForEachLine(
      absl::FunctionRef<void(int64_t line, int64_t first)> visit) const;

  int64_t outer;
  int64_t size;
  int64_t inner;
};

// Calls `visit` with a zero float or double.
template <typename Visitor>
void VisitFloatType(DataType dtype, Visitor&& visit) {
  dtype == DataType::kFloat64 ? visit(0.0) : visit(0.0F);
}

// An OpDef::evaluate for one float result, from the loop for each dtype. The
// loop runs only if the result has elements.
template <typename Loop>
auto FloatKernel(Loop on_float, Loop on_double) {
  return [=](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    Tensor& result = outputs[0];
    if (result.num_elements() > 0) {
      (result.dtype() == DataType::kFloat64 ? on_double : on_float)(
          attrs, inputs, result);
    }
    return absl::OkStatus();
  };
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_ROWS_H_
