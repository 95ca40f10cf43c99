#include "ops/defs/example.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace regatta::ops {

int64_t ExampleSource::Int(int64_t low, int64_t high) {
  state_ += 0x9e3779b97f4a7c15;
  const auto count = static_cast<uint64_t>(high - low + 1);
  return low + static_cast<int64_t>(MixBits(state_) % count);
}

int64_t ExampleSource::Size(int64_t limit) {
  if (OneIn(20)) return 0;
  while (true) {
    const auto size = Pick<int64_t>({1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 9, 11, 12});
    if (size <= limit) return size;
  }
}

Shape ExampleSource::RandomShape(int min_rank, int max_rank,
                                 int64_t max_elements) {
  Shape shape(Int(min_rank, max_rank));
  // Sizes drawn later are smaller, so they go to random dimensions.
  for (int64_t dim : Permutation(static_cast<int>(shape.size()))) {
    shape[dim] = Size(max_elements);
    max_elements /= std::max<int64_t>(shape[dim], 1);
  }
  return shape;
}

Ints ExampleSource::Permutation(int size) {
  Ints order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int index = 1; index < size; ++index) {
    std::swap(order[index], order[Int(0, index)]);
  }
  return order;
}

DataType ExampleSource::FloatType() {
  return OneIn(4) ? DataType::kFloat64 : DataType::kFloat32;
}

DataType ExampleSource::NumberType() {
  if (Bool()) return FloatType();
  return OneIn(5) ? DataType::kUInt8 : IndexType();
}

DataType ExampleSource::IndexType() {
  return Bool() ? DataType::kInt32 : DataType::kInt64;
}

DataType ExampleSource::AnyType() {
  return OneIn(8) ? DataType::kBool : NumberType();
}

Tensor ExampleSource::Data(const TensorType& type, double low, double high) {
  if (type.dtype == DataType::kBool) high = std::min(high, 1.0);
  if (type.dtype == DataType::kBool || type.dtype == DataType::kUInt8) {
    low = std::max(low, 0.0);
  }
  const double scale = IsFloat(type.dtype) ? 8 : 1;
  const auto first = static_cast<int64_t>(std::ceil(low * scale));
  const auto last = static_cast<int64_t>(std::floor(high * scale));
  std::vector<double> values(type.num_elements());
  for (double& value : values) {
    value = static_cast<double>(Int(first, std::max(first, last))) / scale;
  }
  return Tensor::FromDoubles(type, values);
}

}  // namespace regatta::ops
