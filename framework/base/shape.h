#ifndef REGATTA_FRAMEWORK_BASE_SHAPE_H_
#define REGATTA_FRAMEWORK_BASE_SHAPE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/data_type.h"

namespace regatta {

// A short list of sizes, axes or offsets.
using Ints = absl::InlinedVector<int64_t, 5>;
using Shape = Ints;

// A size that a program leaves open. None is left once shapes are bound.
inline constexpr int64_t kUnknownSize = -1;

inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Refuses a negative size, and a rank or element count past the limits. Sizes
// of 0 count as 1, so no product of an accepted shape's sizes overflows.
absl::Status CheckShape(absl::Span<const int64_t> shape);

int64_t NumElements(absl::Span<const int64_t> shape);

// Row-major strides, in elements.
Ints RowMajorStrides(absl::Span<const int64_t> shape);

// "8x128", with "?" for an unknown size, or "scalar". Parsing accepts known
// sizes only.
std::string ShapeToString(absl::Span<const int64_t> shape);
absl::StatusOr<Shape> ParseShape(std::string_view text);

struct TensorType {
  DataType dtype = DataType::kFloat32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t num_elements() const { return NumElements(shape); }
  int64_t byte_size() const { return num_elements() * SizeOf(dtype); }
  std::string ToString() const;  // "float32[8x128]"

  bool operator==(const TensorType&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const TensorType& type) {
    return H::combine(std::move(hash), type.dtype, type.shape);
  }
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_SHAPE_H_
