#ifndef REGATTA_OPS_REWRITE_VIEW_H_
#define REGATTA_OPS_REWRITE_VIEW_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"

namespace regatta::fused {

// Some of a buffer's elements, by strides that count elements. Never empty.
struct View {
  Shape shape;
  Ints strides;
  int64_t offset = 0;

  static View Dense(const Shape& shape);

  // As attributes whose names start with `name`.
  static View Read(const ir::Attrs& attrs, std::string_view name);
  void Write(std::string_view name, ir::Attrs& attrs) const;
  std::string ToString() const;

  int rank() const { return static_cast<int>(shape.size()); }

  // What the core ops of these names would give. Not every reshape is a view.
  View Transposed(absl::Span<const int64_t> perm) const;
  View Broadcast(const Shape& to) const;
  View Sliced(const Ints& starts, const Ints& sizes, const Ints& steps) const;
  std::optional<View> Reshaped(const Shape& to) const;

  // Whether the elements are consecutive and in row-major order.
  bool IsDense() const;

  // The rest treat the last two dimensions as matrices.
  int64_t rows() const { return shape[rank() - 2]; }
  int64_t columns() const { return shape.back(); }
  int64_t row_stride() const { return strides[rank() - 2]; }
  int64_t column_stride() const { return strides.back(); }
  int64_t batch_size() const;
  int64_t OffsetOfMatrix(int64_t index) const;

  // Whether BLAS can take them: as they are, or else transposed.
  bool IsRowMajor() const;
  bool IsMatrix() const;

  // One matrix: the one that the whole batch shares, or all the batch's rows
  // if they make a row-major one.
  std::optional<View> SharedMatrix() const;
  std::optional<View> StackedRows() const;

  // As an operand of a matmul whose result has the shape `result`.
  View AsOperand(bool transpose, const Shape& result) const;
};

}  // namespace regatta::fused

#endif  // REGATTA_OPS_REWRITE_VIEW_H_
