#ifndef REGATTA_OPS_CUDA_TESTING_INTRINSICS_H_
#define REGATTA_OPS_CUDA_TESTING_INTRINSICS_H_

// What nvcc builds in, for compiling kernels as host code. Like the prelude, it
// includes nothing.
// NOLINTBEGIN

namespace regatta::gpu {

struct Dim3 {
  unsigned x, y, z;
};

// The state of the thread that is running.
struct Machine {
  Dim3 thread_index;
  Dim3 block_index;
  Dim3 block_size;
  Dim3 grid_size;
  void (*wait_for_block)();
  unsigned long (*swap_in_warp)(unsigned long bits, unsigned lane_mask);
};

struct Entry {
  void (*run)(const void* arguments, const Machine* machine);
  unsigned long argument_bytes;
};

}  // namespace regatta::gpu

// The rest is only for kernels. REGATTA_EXPORT(name) makes an Entry known.
#ifdef REGATTA_EXPORT

#define REGATTA_DEVICE inline
#define REGATTA_KERNEL(name, Type) REGATTA_KERNEL_NAMED(name, Type)
#define REGATTA_KERNEL_NAMED(name, Type)                                  \
  static void name##_body(const Type& a);                                 \
  static void name##_run(const void* arguments, const Machine* running) { \
    machine = running;                                                    \
    name##_body(*static_cast<const Type*>(arguments));                    \
  }                                                                       \
  REGATTA_EXPORT(name, (Entry{name##_run, sizeof(Type)}))                 \
  static void name##_body(const Type& a)

// Blocks run one at a time.
#define __shared__ static
#define threadIdx (machine->thread_index)
#define blockIdx (machine->block_index)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)

namespace regatta::gpu {

inline const Machine* machine = nullptr;

inline void memcpy(void* to, const void* from, unsigned long bytes) {
  __builtin_memcpy(to, from, bytes);
}

inline void __syncthreads() { machine->wait_for_block(); }

inline int __syncthreads_or(int predicate) {
  static bool any;
  __syncthreads();
  any = false;
  __syncthreads();
  any |= predicate != 0;
  __syncthreads();
  return any;
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, unsigned lane_mask) {
  unsigned long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = machine->swap_in_warp(bits, lane_mask);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned long>(a) * b >> 32;
}

#define REGATTA_MATH_1(name)                                    \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define REGATTA_MATH_2(name)                                                \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
REGATTA_MATH_1(acos) REGATTA_MATH_1(asin) REGATTA_MATH_1(atan)
REGATTA_MATH_1(ceil) REGATTA_MATH_1(cos) REGATTA_MATH_1(erf)
REGATTA_MATH_1(erfc) REGATTA_MATH_1(exp) REGATTA_MATH_1(expm1)
REGATTA_MATH_1(fabs) REGATTA_MATH_1(floor) REGATTA_MATH_1(log)
REGATTA_MATH_1(log1p) REGATTA_MATH_1(rint) REGATTA_MATH_1(round)
REGATTA_MATH_1(sin) REGATTA_MATH_1(sqrt) REGATTA_MATH_1(tan)
REGATTA_MATH_1(tanh) REGATTA_MATH_1(trunc) REGATTA_MATH_2(atan2)
REGATTA_MATH_2(copysign) REGATTA_MATH_2(fmod) REGATTA_MATH_2(pow)
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
// clang-format on

// The bits of the nearest float of 16 with `digits` of them in its fraction.
inline unsigned short RoundTo16Bits(float value, int digits) {
  const int infinity = 0x7fff >> digits << digits;
  if (value != value) return 0x7fff;
  const int sign = __builtin_signbit(value) ? 0x8000 : 0;
  if (__builtin_isinf(value)) return sign | infinity;
  const int lowest = 2 - (1 << (14 - digits));
  const int exponent =
      __builtin_ilogbf(value) < lowest ? lowest : __builtin_ilogbf(value);
  const int steps =
      __builtin_rint(__builtin_ldexp(fabs(value), digits - exponent));
  const int bits = ((exponent - lowest) << digits) + steps;
  return sign | (bits < infinity ? bits : infinity);
}
inline unsigned short FloatToHalf(float value) {
  return RoundTo16Bits(value, 10);
}
inline unsigned short FloatToBFloat16(float value) {
  return RoundTo16Bits(value, 7);
}

inline float HalfToFloat(unsigned short bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const float size =
      exponent == 31  ? (fraction == 0 ? __builtin_inff() : __builtin_nanf(""))
      : exponent == 0 ? __builtin_ldexpf(fraction, -24)
                      : __builtin_ldexpf(1024 + fraction, exponent - 25);
  return bits >= 0x8000 ? -size : size;
}

}  // namespace regatta::gpu

#endif  // REGATTA_EXPORT
// NOLINTEND

#endif  // REGATTA_OPS_CUDA_TESTING_INTRINSICS_H_
