#ifndef REGATTA_FRAMEWORK_BASE_SELECTION_H_
#define REGATTA_FRAMEWORK_BASE_SELECTION_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta {

// The indices from `begin` up to, and without, `end`.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;
};

// Increasing, disjoint, non-empty intervals along one dimension.
using Runs = std::vector<Interval>;

// Part of a tensor: the product of some indices along each dimension.
using Selection = std::vector<Runs>;

// The shape of the selected elements, once they are packed together.
Shape SelectionShape(const Selection& selection);

// Copies the selected elements of `whole`, a row-major array of type `type`,
// to `packed`, and back. Neither needs to be aligned, and other elements are
// not touched.
void PackSelection(const TensorType& type, const Selection& selection,
                   const std::byte* whole, std::byte* packed);
void UnpackSelection(const TensorType& type, const Selection& selection,
                     const std::byte* packed, std::byte* whole);

// A packed copy of the selected elements.
Tensor Select(const Tensor& whole, const Selection& selection);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_SELECTION_H_
