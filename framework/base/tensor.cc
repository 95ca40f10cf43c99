#include "framework/base/tensor.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "framework/base/half.h"

namespace regatta {
namespace {

constexpr size_t kAlignment = 64;

// Ops only move int8 and int16, but arrays and weights may hold them.
template <typename Visitor>
void VisitElementType(DataType dtype, Visitor visit) {
  if (dtype == DataType::kInt8) return visit(int8_t{0});
  if (dtype == DataType::kInt16) return visit(int16_t{0});
  VisitDataType(dtype, visit);
}

template <typename From>
Tensor Converted(TensorType type, absl::Span<const From> values) {
  Tensor tensor(std::move(type));
  if (IsHalf(tensor.dtype())) {
    const std::vector<float> floats(values.begin(), values.end());
    FloatsToHalves(tensor.dtype(), floats.data(), tensor.num_elements(),
                   tensor.bytes());
    return tensor;
  }
  VisitElementType(tensor.dtype(), [&]<typename T>(T) {
    std::copy_n(values.begin(), tensor.num_elements(), tensor.data<T>());
  });
  return tensor;
}

template <typename To>
std::vector<To> Elements(const Tensor& tensor) {
  if (IsHalf(tensor.dtype())) {
    std::vector<float> floats(tensor.num_elements());
    HalvesToFloats(tensor.dtype(), tensor.bytes(), tensor.num_elements(),
                   floats.data());
    return {floats.begin(), floats.end()};
  }
  std::vector<To> values(tensor.num_elements());
  VisitElementType(tensor.dtype(), [&]<typename T>(T element) {
    for (size_t i = 0; i < values.size(); ++i) {
      // A tensor that aliases a file may be unaligned.
      std::memcpy(&element, tensor.bytes() + i * sizeof(T), sizeof(T));
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
      values[i] = static_cast<To>(element);
    }
  });
  return values;
}

}  // namespace

// Before 2.38, glibc's aligned allocation cannot reuse a freed block of the
// same size, so converting a model's weights one by one would keep them all.
Tensor::Tensor(TensorType type) : type_(std::move(type)) {
  const auto bytes = static_cast<size_t>(type_.byte_size());
  size_t space = bytes + kAlignment - 1;
  void* block = ::operator new(space);
  owner_ = {block, [](void* freed) { ::operator delete(freed); }};
  data_ = static_cast<std::byte*>(std::align(kAlignment, bytes, block, space));
}

Tensor Tensor::Full(TensorType type, double value) {
  Tensor tensor(std::move(type));
  if (IsHalf(tensor.dtype())) {
    const auto wide = static_cast<float>(value);
    uint16_t half = 0;
    FloatsToHalves(tensor.dtype(), &wide, 1, &half);
    std::fill_n(tensor.data<uint16_t>(), tensor.num_elements(), half);
    return tensor;
  }
  VisitElementType(tensor.dtype(), [&]<typename T>(T) {
    std::fill_n(tensor.data<T>(), tensor.num_elements(), static_cast<T>(value));
  });
  return tensor;
}

Tensor Tensor::FromDoubles(TensorType type, absl::Span<const double> values) {
  return Converted(std::move(type), values);
}

Tensor Tensor::FromInts(TensorType type, absl::Span<const int64_t> values) {
  return Converted(std::move(type), values);
}

std::vector<double> Tensor::ToDoubles() const {
  return Elements<double>(*this);
}

std::vector<int64_t> Tensor::ToInts() const { return Elements<int64_t>(*this); }

Tensor Tensor::Clone() const {
  Tensor copy(type_);
  std::copy_n(data_, byte_size(), copy.data_);
  return copy;
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ &&
         std::equal(data_, data_ + byte_size(), other.data_);
}

}  // namespace regatta
