#include "ops/rewrite/view.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"

namespace regatta::fused {

View View::Dense(const Shape& shape) { return {shape, RowMajorStrides(shape)}; }

View View::Read(const ir::Attrs& attrs, std::string_view name) {
  return {attrs.IntList(absl::StrCat(name, "_shape")),
          attrs.IntList(absl::StrCat(name, "_strides")),
          attrs.Int(absl::StrCat(name, "_offset"))};
}

void View::Write(std::string_view name, ir::Attrs& attrs) const {
  attrs.Set(absl::StrCat(name, "_shape"), shape);
  attrs.Set(absl::StrCat(name, "_strides"), strides);
  if (offset != 0) attrs.Set(absl::StrCat(name, "_offset"), offset);
}

std::string View::ToString() const {
  return absl::StrCat(ShapeToString(shape), " by ", absl::StrJoin(strides, ","),
                      " from ", offset);
}

View View::Transposed(absl::Span<const int64_t> perm) const {
  View view{.offset = offset};
  for (const int64_t d : perm) {
    view.shape.push_back(shape[d]);
    view.strides.push_back(strides[d]);
  }
  return view;
}

View View::Broadcast(const Shape& to) const {
  View view{to, Ints(to.size(), 0), offset};
  const int added = view.rank() - rank();
  for (int d = 0; d < rank(); ++d) {
    if (shape[d] != 1) view.strides[added + d] = strides[d];
  }
  return view;
}

View View::Sliced(const Ints& starts, const Ints& sizes,
                  const Ints& steps) const {
  View view{sizes, strides, offset};
  for (int d = 0; d < rank(); ++d) {
    view.offset += starts[d] * strides[d];
    if (sizes[d] > 1) view.strides[d] *= steps[d];
  }
  return view;
}

std::optional<View> View::Reshaped(const Shape& to) const {
  // From the last dimension up, each new one takes its size out of a run of
  // evenly spaced elements. The run may grow only by a dimension that goes on
  // with the same spacing.
  View view{to, Ints(to.size(), 0), offset};
  int next = rank() - 1;
  int64_t run_size = 1;
  int64_t run_stride = 1;
  for (int d = view.rank() - 1; d >= 0; --d) {
    for (; run_size % to[d] != 0; --next) {
      if (shape[next] == 1) continue;
      if (run_size == 1) run_stride = strides[next];
      if (strides[next] != run_size * run_stride) return std::nullopt;
      run_size *= shape[next];
    }
    view.strides[d] = run_stride;
    run_size /= to[d];
    run_stride *= to[d];
  }
  return view;
}

bool View::IsDense() const {
  const std::optional<View> flat = Reshaped({NumElements(shape)});
  return flat.has_value() && flat->strides[0] == 1;
}

int64_t View::batch_size() const {
  return NumElements(absl::MakeConstSpan(shape).first(rank() - 2));
}

int64_t View::OffsetOfMatrix(int64_t index) const {
  int64_t position = offset;
  for (int d = rank() - 3; d >= 0; --d) {
    position += index % shape[d] * strides[d];
    index /= shape[d];
  }
  return position;
}

bool View::IsRowMajor() const {
  return (columns() == 1 || column_stride() == 1) &&
         (rows() == 1 || row_stride() >= columns());
}

bool View::IsMatrix() const {
  return IsRowMajor() || Transposed({rank() - 1, rank() - 2}).IsRowMajor();
}

std::optional<View> View::SharedMatrix() const {
  for (int d = 0; d < rank() - 2; ++d) {
    if (shape[d] > 1 && strides[d] != 0) return std::nullopt;
  }
  return View{{rows(), columns()}, {row_stride(), column_stride()}, offset};
}

std::optional<View> View::StackedRows() const {
  std::optional<View> stacked = Reshaped({batch_size() * rows(), columns()});
  if (stacked && !stacked->IsRowMajor()) return std::nullopt;
  return stacked;
}

View View::AsOperand(bool transpose, const Shape& result) const {
  View view = *this;
  if (transpose) {
    std::swap(view.shape[rank() - 2], view.shape.back());
    std::swap(view.strides[rank() - 2], view.strides.back());
  }
  Shape to = result;
  std::copy(view.shape.end() - 2, view.shape.end(), to.end() - 2);
  return view.Broadcast(to);
}

}  // namespace regatta::fused
