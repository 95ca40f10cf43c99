#ifndef REGATTA_OPS_DEFS_EXAMPLE_H_
#define REGATTA_OPS_DEFS_EXAMPLE_H_

#include <cstdint>
#include <initializer_list>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta::ops {

// Random choices for OpDef::example. A seed gives the same ones everywhere.
class ExampleSource {
 public:
  explicit ExampleSource(uint64_t seed) : state_(seed) {}

  // From `low` to `high`, both included.
  int64_t Int(int64_t low, int64_t high);
  bool OneIn(int64_t n) { return Int(1, n) == 1; }
  bool Bool() { return OneIn(2); }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Int(0, static_cast<int64_t>(choices.size()) - 1)];
  }

  // 0 (seldom), 1, a small prime or a composite; at most `limit`, which is
  // positive.
  int64_t Size(int64_t limit = 12);

  // A shape of at most `max_elements` elements, even if its zeros become ones.
  Shape RandomShape(int min_rank, int max_rank, int64_t max_elements = 240);

  // 0 to `size` - 1 in a random order.
  Ints Permutation(int size);

  DataType FloatType();
  DataType NumberType();
  DataType IndexType();
  DataType AnyType();  // Bool or a number.

  // Elements from `low` to `high`, both included, as far as the dtype has
  // them. Floats are multiples of 1/8, so that sums are exact in any order.
  Tensor Data(const TensorType& type, double low = -4, double high = 4);

 private:
  uint64_t state_;
};

// Scrambles `bits` one to one, so that neighbours give unrelated results.
// It is SplitMix64's finaliser.
inline uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_EXAMPLE_H_
