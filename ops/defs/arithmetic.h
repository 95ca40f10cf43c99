#ifndef REGATTA_OPS_DEFS_ARITHMETIC_H_
#define REGATTA_OPS_DEFS_ARITHMETIC_H_

#include <cstdint>
#include <limits>
#include <type_traits>

// Arithmetic on single elements, defined for every operand.

namespace regatta::ops {

// What an element is computed in. Rounding a double sum, product or quotient of
// two floats gives the float one, and narrowing an int64 wraps.
template <typename T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

inline double Add(double a, double b) { return a + b; }
inline double Subtract(double a, double b) { return a - b; }
inline double Multiply(double a, double b) { return a * b; }

inline int64_t Add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + b);
}
inline int64_t Subtract(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) - b);
}
inline int64_t Multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
}

template <typename T>
bool IsNan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// These keep a NaN on either side.
template <typename T>
T Max(T a, T b) {
  return a >= b || IsNan(a) ? a : b;
}
template <typename T>
T Min(T a, T b) {
  return a <= b || IsNan(a) ? a : b;
}

// The identities of Min and Max.
template <typename T>
T Highest() {
  using Limits = std::numeric_limits<T>;
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}
template <typename T>
T Lowest() {
  if constexpr (std::is_floating_point_v<T>) return -Highest<T>();
  return std::numeric_limits<T>::lowest();
}

// The `cast` op. Where C++ leaves the result undefined, it is what x86 gives.
template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Signed = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr Signed kLowest = std::numeric_limits<Signed>::lowest();
    constexpr auto kBound = -static_cast<From>(kLowest);
    const bool fits = value >= -kBound && value < kBound;
    return static_cast<To>(fits ? static_cast<Signed>(value) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

// The FLOPs in `sums` sums of `terms` products, or as many as an int64 holds.
inline int64_t MultiplyAddFlops(int64_t sums, int64_t terms) {
  int64_t flops = 0;
  return __builtin_mul_overflow(2 * sums, terms, &flops) ? Highest<int64_t>()
                                                         : flops;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_ARITHMETIC_H_
