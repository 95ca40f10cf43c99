#ifndef REGATTA_OPS_CUDA_DEVICE_COMMON_CUH_
#define REGATTA_OPS_CUDA_DEVICE_COMMON_CUH_

#include "framework/cuda/prelude.cuh"
#include "ops/cuda/device/arguments.h"

// Defines name_<dtype>_<elements in a pack> as Function<T, count>(a).
#define REGATTA_PACKED_KERNELS(name, Function, Type)                    \
  REGATTA_KERNEL(name##_float16_1, Type) { Function<Half, 1>(a); }      \
  REGATTA_KERNEL(name##_float16_8, Type) { Function<Half, 8>(a); }      \
  REGATTA_KERNEL(name##_bfloat16_1, Type) { Function<BFloat16, 1>(a); } \
  REGATTA_KERNEL(name##_bfloat16_8, Type) { Function<BFloat16, 8>(a); } \
  REGATTA_KERNEL(name##_float32_1, Type) { Function<float, 1>(a); }     \
  REGATTA_KERNEL(name##_float32_4, Type) { Function<float, 4>(a); }     \
  REGATTA_KERNEL(name##_float64_1, Type) { Function<double, 1>(a); }

namespace regatta::gpu {

// Calls `visit` with 0 to `count` - 1, spread over the threads of the grid.
template <typename Visit>
REGATTA_DEVICE void ForEach(i64 count, Visit visit) {
  const i64 step = i64{gridDim.x} * blockDim.x;
#pragma unroll 1
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
       i += step) {
    visit(i);
  }
}

// Calls `visit` with each line's number, the offset of its first element and
// its size, in the threads along x. So that all of a block's threads meet in a
// reduction, those that are left over get a line of size 0.
template <typename Visit>
REGATTA_DEVICE void ForEachLine(const Lines& lines, Visit visit) {
  const i64 count = lines.outer * lines.inner;
  const i64 step = i64{gridDim.x} * blockDim.y;
#pragma unroll 1
  for (i64 top = i64{blockIdx.x} * blockDim.y; top < count; top += step) {
    const i64 line = top + threadIdx.y;
    visit(line,
          line / lines.inner * lines.size * lines.inner + line % lines.inner,
          line < count ? lines.size : 0);
  }
}

// Takes the last digit, in base `extent`, off `index`.
REGATTA_DEVICE i64 Peel(i64& index, i64 extent) {
  const i64 rest = index / extent;
  const i64 digit = index - rest * extent;
  index = rest;
  return digit;
}

template <int kTensors>
struct Offsets {
  i64 of[kTensors];
};

template <int kTensors>
REGATTA_DEVICE Offsets<kTensors> Locate(const Walk<kTensors>& walk, i64 index) {
  Offsets<kTensors> offsets = {};
#pragma unroll 1
  for (int dim = walk.rank - 1; dim >= 0; --dim) {
    const i64 digit = dim == 0 ? index : Peel(index, walk.extents[dim]);
    for (int t = 0; t < kTensors; ++t)
      offsets.of[t] += digit * walk.strides[t][dim];
  }
  return offsets;
}

REGATTA_DEVICE bool IsFloat(const Elements& elements) {
  return elements.type >= Type::kFloat16;
}

template <typename T>
REGATTA_DEVICE T& At(const Elements& elements, i64 index) {
  return static_cast<T*>(elements.data)[index];
}

// W is i64 for bool and integer elements, and else a float type.
template <typename W>
REGATTA_DEVICE W Load(const Elements& from, i64 i) {
  if constexpr (kIsFloat<W>) {
    if (from.type == Type::kFloat32) return At<float>(from, i);
    if (from.type == Type::kBFloat16) return Widen(At<BFloat16>(from, i));
    if (from.type == Type::kFloat16) return Widen(At<Half>(from, i));
    return static_cast<W>(At<double>(from, i));
  } else {
    if (from.type == Type::kInt64) return At<i64>(from, i);
    if (from.type == Type::kInt32) return At<i32>(from, i);
    return At<u8>(from, i);
  }
}

template <typename W>
REGATTA_DEVICE void Store(W value, const Elements& to, i64 i) {
  if constexpr (kIsFloat<W>) {
    if (to.type == Type::kFloat32) At<float>(to, i) = Convert<float>(value);
    if (to.type == Type::kBFloat16)
      At<BFloat16>(to, i) = Convert<BFloat16>(value);
    if (to.type == Type::kFloat16) At<Half>(to, i) = Convert<Half>(value);
    if (to.type == Type::kFloat64) At<double>(to, i) = value;
  } else {
    if (to.type == Type::kInt64) At<i64>(to, i) = value;
    if (to.type == Type::kInt32) At<i32>(to, i) = Convert<i32>(value);
    if (to.type == Type::kUInt8) At<u8>(to, i) = Convert<u8>(value);
    if (to.type == Type::kBool) At<bool>(to, i) = value != 0;
  }
}

inline constexpr u64 kSignBit = u64{1} << 63;
inline constexpr u64 kLastKey = ~u64{0};

// Keys order as their numbers do. The zeros are equal, and NaN is last.
REGATTA_DEVICE u64 KeyOf(double value) {
  if (value != value) return kLastKey;
  const u64 bits = value == 0 ? 0 : BitCast<u64>(value);
  return bits >= kSignBit ? ~bits : bits | kSignBit;
}
REGATTA_DEVICE u64 KeyOf(const Elements& from, i64 i) {
  return IsFloat(from) ? KeyOf(Load<double>(from, i))
                       : Load<i64>(from, i) ^ kSignBit;
}

// As ops::MixBits.
REGATTA_DEVICE u64 MixBits(u64 bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// For reductions.
struct Sum {
  template <typename T>
  REGATTA_DEVICE T operator()(T a, T b) const {
    return Add(a, b);
  }
};
struct Largest {
  template <typename T>
  REGATTA_DEVICE T operator()(T a, T b) const {
    return Max(a, b);
  }
};
struct Smallest {
  template <typename T>
  REGATTA_DEVICE T operator()(T a, T b) const {
    return Min(a, b);
  }
};

}  // namespace regatta::gpu

#endif  // REGATTA_OPS_CUDA_DEVICE_COMMON_CUH_
