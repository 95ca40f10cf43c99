// Pooling and its gradients, with channels first or last.

#include "ops/cuda/device/common.cuh"

namespace regatta::gpu {

struct Box {
  i64 begin[kImageDims];
  i64 end[kImageDims];
};

template <typename Visit>
REGATTA_DEVICE void ForEachPoint(const Box& box, Visit visit) {
  i64 at[kImageDims];
#pragma unroll 1
  for (at[0] = box.begin[0]; at[0] < box.end[0]; ++at[0]) {
#pragma unroll 1
    for (at[1] = box.begin[1]; at[1] < box.end[1]; ++at[1]) {
#pragma unroll 1
      for (at[2] = box.begin[2]; at[2] < box.end[2]; ++at[2]) visit(at);
    }
  }
}

// The part of the image that the window covers at a position.
REGATTA_DEVICE Box WindowAt(const PoolArguments& a, const i64* position) {
  Box box;
  for (int d = 0; d < kImageDims; ++d) {
    const Slide& s = a.slides[d];
    const i64 start = position[d] * s.stride - s.pad;
    box.begin[d] = Max<i64>(start, 0);
    box.end[d] = Min(start + s.taps, s.size);
  }
  return box;
}

REGATTA_DEVICE i64 DivisorAt(const PoolArguments& a, const i64* position) {
  i64 divisor = 1;
  for (int d = 0; d < kImageDims; ++d) {
    const Slide& s = a.slides[d];
    const i64 start = position[d] * s.stride - s.pad;
    const i64 end = Min(start + s.taps, s.size + s.counted_after);
    divisor *= Max<i64>(end - Max(start, -s.counted_before), 1);
  }
  return divisor;
}

// An element of x, if kExtent is the size, or else of y.
template <i64 Slide::* kExtent>
struct Pixel {
  REGATTA_DEVICE static i64 Count(const PoolArguments& a) {
    return a.outer * a.inner * (a.slides[0].*kExtent) * (a.slides[1].*kExtent) *
           (a.slides[2].*kExtent);
  }
  REGATTA_DEVICE static i64 Offset(const PoolArguments& a, i64 outer,
                                   const i64* image, i64 inner) {
    for (int d = 0; d < kImageDims; ++d)
      outer = outer * (a.slides[d].*kExtent) + image[d];
    return outer * a.inner + inner;
  }
  REGATTA_DEVICE Pixel(const PoolArguments& a, i64 offset) : outer(offset) {
    inner = Peel(outer, a.inner);
    for (int d = kImageDims - 1; d >= 0; --d)
      image[d] = Peel(outer, a.slides[d].*kExtent);
  }

  i64 outer;
  i64 image[kImageDims];
  i64 inner;
};
using OfX = Pixel<&Slide::size>;
using OfY = Pixel<&Slide::positions>;

template <typename W>
constexpr W kLowestFinite = -0x1.fffffep127F;
template <>
constexpr double kLowestFinite<double> = -0x1.fffffffffffffp1023;

template <typename T, int kCount>
REGATTA_DEVICE void Pool(const PoolArguments& a) {
  using W = Wide<T>;
  ForEach(OfY::Count(a) / kCount, [&](i64 index) {
    const OfY y(a, index * kCount);
    W totals[kCount];
    for (W& total : totals) total = a.is_average ? 0 : kLowestFinite<W>;
    ForEachPoint(WindowAt(a, y.image), [&](const i64* place) {
      const auto x = LoadPack<kCount>(
          &At<T>(a.x, OfX::Offset(a, y.outer, place, y.inner)));
      for (int j = 0; j < kCount; ++j) {
        const W value = Widen(x.at[j]);
        totals[j] = a.is_average ? totals[j] + value : Max(totals[j], value);
      }
    });
    const W divisor = a.is_average ? static_cast<W>(DivisorAt(a, y.image)) : 1;
    Pack<T, kCount> result;
    for (int j = 0; j < kCount; ++j)
      result.at[j] = Convert<T>(totals[j] / divisor);
    StorePack(result, &At<T>(a.y, index * kCount));
  });
}

REGATTA_PACKED_KERNELS(pool, Pool, PoolArguments)

// The offset in x of a window's first maximum.
REGATTA_DEVICE i64 FirstMaximum(const PoolArguments& a, const OfX& plane,
                                const i64* position) {
  i64 first = -1;
  double best = 0;
  ForEachPoint(WindowAt(a, position), [&](const i64* place) {
    const i64 offset = OfX::Offset(a, plane.outer, place, plane.inner);
    const double value = Load<double>(a.x, offset);
    if (first < 0 || value > best) {
      first = offset;
      best = value;
    }
  });
  return first;
}

// Each element of x collects from the windows that cover it, so no two threads
// add to one place.
REGATTA_KERNEL(pool_gradient, PoolArguments) {
  ForEach(OfX::Count(a), [&](i64 offset) {
    const OfX x(a, offset);
    Box positions;
    for (int d = 0; d < kImageDims; ++d) {
      const Slide& s = a.slides[d];
      const i64 padded = x.image[d] + s.pad;
      positions.begin[d] =
          padded < s.taps ? 0 : (padded - s.taps) / s.stride + 1;
      positions.end[d] = Min(padded / s.stride + 1, s.positions);
    }
    double total = 0;
    ForEachPoint(positions, [&](const i64* position) {
      const double g =
          Load<double>(a.y, OfY::Offset(a, x.outer, position, x.inner));
      if (a.is_average) {
        total += g / static_cast<double>(DivisorAt(a, position));
      } else if (FirstMaximum(a, x, position) == offset) {
        total += g;
      }
    });
    Store(total, a.x_gradient, offset);
  });
}

}  // namespace regatta::gpu
