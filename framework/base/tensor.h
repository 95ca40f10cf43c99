#ifndef REGATTA_FRAMEWORK_BASE_TENSOR_H_
#define REGATTA_FRAMEWORK_BASE_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "framework/base/shape.h"

namespace regatta {

// A dense, row-major array in host memory. Copies share the elements.
class Tensor {
 public:
  Tensor() : type_{DataType::kFloat32, {0}} {}

  // Allocates uninitialised elements on a 64-byte boundary.
  explicit Tensor(TensorType type);

  // Aliases `data`, which `owner` (or else the caller) keeps alive.
  Tensor(TensorType type, void* data, std::shared_ptr<const void> owner = {})
      : type_(std::move(type)),
        data_(static_cast<std::byte*>(data)),
        owner_(std::move(owner)) {}

  // These convert the values to the type's dtype, which is computable.
  static Tensor Full(TensorType type, double value);
  static Tensor FromDoubles(TensorType type, absl::Span<const double> values);
  static Tensor FromInts(TensorType type, absl::Span<const int64_t> values);
  std::vector<double> ToDoubles() const;
  std::vector<int64_t> ToInts() const;

  const TensorType& type() const { return type_; }
  DataType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int rank() const { return type_.rank(); }
  int64_t num_elements() const { return type_.num_elements(); }
  int64_t byte_size() const { return type_.byte_size(); }

  std::byte* bytes() { return data_; }
  const std::byte* bytes() const { return data_; }
  template <typename T>
  T* data() {
    return reinterpret_cast<T*>(data_);
  }
  template <typename T>
  const T* data() const {
    return reinterpret_cast<const T*>(data_);
  }

  // An aligned copy that shares nothing.
  Tensor Clone() const;

  // The same elements under another shape of the same size.
  Tensor Reshaped(Shape shape) const {
    return Tensor({type_.dtype, std::move(shape)}, data_, owner_);
  }

  // Whether the types and all the bytes are the same.
  bool operator==(const Tensor& other) const;

 private:
  TensorType type_;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_TENSOR_H_
