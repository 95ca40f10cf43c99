#include "framework/base/selection.h"

#include <cstring>

namespace regatta {
namespace {

// Calls `visit(offset, size)`, in bytes and in order, for each contiguous
// stretch of a selection.
template <typename Visitor>
class StretchWalker {
 public:
  StretchWalker(const TensorType& type, const Selection& selection,
                Visitor visit)
      : selection_(selection),
        strides_(RowMajorStrides(type.shape)),
        visit_(visit) {
    if (NumElements(SelectionShape(selection)) == 0) return;
    for (int64_t& stride : strides_) stride *= SizeOf(type.dtype);
    last_ = type.rank() - 1;
    while (last_ >= 0 && selection[last_][0].size() == type.shape[last_]) {
      --last_;
    }
    if (last_ < 0) {
      visit_(0, type.byte_size());
    } else {
      Walk(0, 0);
    }
  }

 private:
  void Walk(int dim, int64_t offset) {
    const int64_t stride = strides_[dim];
    for (const Interval& run : selection_[dim]) {
      if (dim == last_) {
        visit_(offset + run.begin * stride, run.size() * stride);
        continue;
      }
      for (int64_t i = run.begin; i < run.end; ++i) {
        Walk(dim + 1, offset + i * stride);
      }
    }
  }

  const Selection& selection_;
  Ints strides_;
  Visitor visit_;
  int last_ = 0;  // Dimensions after this one are selected whole.
};

}  // namespace

Shape SelectionShape(const Selection& selection) {
  Shape shape(selection.size(), 0);
  for (size_t dim = 0; dim < selection.size(); ++dim) {
    for (const Interval& run : selection[dim]) shape[dim] += run.size();
  }
  return shape;
}

void PackSelection(const TensorType& type, const Selection& selection,
                   const std::byte* whole, std::byte* packed) {
  const StretchWalker walk(type, selection, [&](int64_t offset, int64_t size) {
    std::memcpy(packed, whole + offset, size);
    packed += size;
  });
}

void UnpackSelection(const TensorType& type, const Selection& selection,
                     const std::byte* packed, std::byte* whole) {
  const StretchWalker walk(type, selection, [&](int64_t offset, int64_t size) {
    std::memcpy(whole + offset, packed, size);
    packed += size;
  });
}

Tensor Select(const Tensor& whole, const Selection& selection) {
  Tensor part({whole.dtype(), SelectionShape(selection)});
  PackSelection(whole.type(), selection, whole.bytes(), part.bytes());
  return part;
}

}  // namespace regatta
