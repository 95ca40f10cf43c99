#ifndef REGATTA_RUNTIME_RANKS_FIELDS_H_
#define REGATTA_RUNTIME_RANKS_FIELDS_H_

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

namespace regatta {
namespace fields_internal {

constexpr size_t kMaxFields = 16;

template <size_t>
struct AnyField {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// The most values that `T`'s braces take.
template <typename T, size_t... kIndices>
constexpr size_t CountFields(std::index_sequence<kIndices...>) {
  if constexpr (requires { T{AnyField<kIndices>{}...}; }) {
    return sizeof...(kIndices);
  } else {
    return CountFields<T>(std::make_index_sequence<sizeof...(kIndices) - 1>());
  }
}

}  // namespace fields_internal

// A tuple of references to the fields of an aggregate without a base class.
template <typename T>
auto FieldsOf([[maybe_unused]] const T& value) {
  static_assert(std::is_aggregate_v<T>, "a class needs a Codec of its own");
  constexpr size_t kCount = fields_internal::CountFields<T>(
      std::make_index_sequence<fields_internal::kMaxFields>());
#define REGATTA_FIELDS(count, ...)     \
  if constexpr (kCount == (count)) {   \
    const auto& [__VA_ARGS__] = value; \
    return std::tie(__VA_ARGS__);      \
  }
  if constexpr (kCount == 0) return std::tie();
  REGATTA_FIELDS(1, a)
  REGATTA_FIELDS(2, a, b)
  REGATTA_FIELDS(3, a, b, c)
  REGATTA_FIELDS(4, a, b, c, d)
  REGATTA_FIELDS(5, a, b, c, d, e)
  REGATTA_FIELDS(6, a, b, c, d, e, f)
  REGATTA_FIELDS(7, a, b, c, d, e, f, g)
  REGATTA_FIELDS(8, a, b, c, d, e, f, g, h)
  REGATTA_FIELDS(9, a, b, c, d, e, f, g, h, i)
  REGATTA_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  REGATTA_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  REGATTA_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  REGATTA_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  REGATTA_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  REGATTA_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  REGATTA_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
#undef REGATTA_FIELDS
}

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_FIELDS_H_
