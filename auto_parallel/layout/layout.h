#ifndef REGATTA_AUTO_PARALLEL_LAYOUT_LAYOUT_H_
#define REGATTA_AUTO_PARALLEL_LAYOUT_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/shape.h"

namespace regatta {

// A mesh axis, or part of one. A device whose coordinate on `axis` is `c` has
// the coordinate `c / stride % size` on the part.
struct AxisPart {
  int axis = 0;
  int stride = 1;
  int size = 1;

  static AxisPart Whole(const ProcessMesh& mesh, int axis) {
    return {axis, 1, static_cast<int>(mesh.shape()[axis])};
  }
  int64_t CoordinateOf(absl::Span<const int64_t> device) const {
    return device[axis] / stride % size;
  }
  auto operator<=>(const AxisPart&) const = default;
};

using Axes = absl::InlinedVector<AxisPart, 2>;

// The product of the sizes.
int64_t DeviceCount(absl::Span<const AxisPart> axes);

// Whether the coordinates on two parts depend on each other, so that one
// tensor cannot use both.
bool Overlap(const AxisPart& a, const AxisPart& b);
bool Overlap(const AxisPart& a, absl::Span<const AxisPart> others);

// A factor of a dimension, split by `axes` from major to minor.
struct Piece {
  int64_t size = 1;
  Axes axes;

  bool operator==(const Piece&) const = default;
};

// A dimension as a product of pieces, major to minor. Usually there is one; a
// fused QKV dimension split by heads is (3, {}), (768, {y}).
using DimLayout = absl::InlinedVector<Piece, 1>;

// Merges the pieces and the axis parts that can merge without moving an
// element, so that equal splits compare equal. Leaves at least one piece.
DimLayout Simplify(const DimLayout& dim);

// The axes of all the pieces, major to minor.
Axes AxesOf(const DimLayout& dim);

// Cuts `dim` into factors of the given sizes, major to minor, so that every
// device keeps exactly its elements; nothing if there is no such cut.
std::optional<std::vector<DimLayout>> CutExactly(
    const DimLayout& dim, absl::Span<const int64_t> sizes);

// Where the elements of a tensor of known shape lie on a mesh. Along the axes
// that it does not use, the tensor is replicated. Always in simplest form.
class Layout {
 public:
  Layout();  // Of a replicated scalar.
  explicit Layout(std::vector<DimLayout> dims, Axes partial = {},
                  Reduction reduction = Reduction::kSum);
  static Layout Replicated(absl::Span<const int64_t> shape);

  Layout(const Layout&);
  Layout(Layout&&) noexcept;
  Layout& operator=(const Layout&);
  Layout& operator=(Layout&&) noexcept;
  ~Layout();

  int rank() const { return static_cast<int>(dims_.size()); }
  Shape shape() const;
  const std::vector<DimLayout>& dims() const { return dims_; }
  const DimLayout& dim(int index) const { return dims_[index]; }

  // The tensor is the reduction of what the devices along these axes hold.
  const Axes& partial() const { return partial_; }
  Reduction reduction() const { return reduction_; }
  bool is_partial() const { return !partial_.empty(); }
  Layout WithoutPartial() const;

  // The axes that split a dimension, in order of dimension.
  Axes SplitAxes() const;
  bool is_replicated() const;

  // Refuses an axis that is not on `mesh`, or is used twice.
  absl::Status Verify(const ProcessMesh& mesh) const;

  bool operator==(const Layout& other) const;
  size_t Hash() const;
  template <typename H>
  friend H AbslHashValue(H hash, const Layout& layout) {
    return H::combine(std::move(hash), layout.Hash());
  }

 private:
  std::vector<DimLayout> dims_;
  Axes partial_;
  Reduction reduction_ = Reduction::kSum;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_LAYOUT_LAYOUT_H_
