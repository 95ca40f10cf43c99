#ifndef REGATTA_OPS_DEFS_WINDOWS_H_
#define REGATTA_OPS_DEFS_WINDOWS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/defs/op_def.h"
#include "ops/defs/signature.h"

// The geometry that convolution and pooling share. Tensors are batch, channels
// and then the image dimensions.

namespace regatta::ops {

inline constexpr int kFirstImageDim = 2;

// The image dimensions of `shape`.
Shape ImageOf(const Shape& shape);

// How a window slides along one image dimension. At position `i`, its tap `t`
// lies on index `i * stride + t * dilation - pad_before`.
struct Sliding {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  int64_t extent() const { return (taps - 1) * dilation + 1; }
};

// Checks that `x` has 1 to 3 image dimensions, and that the window, strides,
// pads and any dilations fit them.
absl::Status CheckSlidings(const TensorType& x, const Shape& window,
                           const ir::Attrs& attrs);
std::vector<Sliding> ReadSlidings(const Shape& window, const ir::Attrs& attrs);

// How many positions the window has in each of x's image dimensions.
absl::StatusOr<Shape> CountPositions(const TensorType& x,
                                     const std::vector<Sliding>& slidings);

// One tap on `count` neighbouring positions of the window, where it lies inside
// the image. All three offsets are row-major, and the last stride separates the
// image's elements.
struct TapRun {
  int64_t tap = 0;
  int64_t position = 0;
  int64_t image = 0;
  int64_t count = 0;
};

// Every meeting of a tap and an element of the image, once.
std::vector<TapRun> TapRuns(const std::vector<Sliding>& slidings,
                            const Shape& positions, const Shape& image);

// Appends a Window factor for each image dimension to operand 0 and result 0.
void AddWindowFactors(const OpView& op, const std::vector<Sliding>& slidings,
                      Signature& signature);

// Sets the pads that put the shard's first window where it is in the whole.
void LocalizePads(const OpView& whole, const std::vector<Sliding>& slidings,
                  const ShardView& shard, ir::Attrs& attrs);

// A small image, and a window that has at least one position on it.
struct WindowExample {
  Shape image;
  Shape window;
  ir::Attrs attrs;  // Strides, pads and, if `dilated`, dilations.
};
WindowExample DrawWindow(ExampleSource& source, bool dilated);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_WINDOWS_H_
