#include "runtime/session/message.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

// A message is the envelope's size, the envelope, and each tensor's elements.
// Each part starts on a boundary that suits any dtype.

namespace regatta {
namespace {

constexpr size_t kAlignment = alignof(std::max_align_t);

size_t Padded(size_t size) {
  return (size + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

std::string EncodeMessage(call::Envelope envelope,
                          absl::Span<const Tensor> tensors) {
  size_t tensor_bytes = 0;
  for (const Tensor& tensor : tensors) {
    call::TensorType& type = *envelope.add_tensors();
    type.set_dtype(static_cast<int>(tensor.dtype()));
    type.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    tensor_bytes += Padded(tensor.byte_size());
  }
  const uint64_t size = envelope.ByteSizeLong();
  std::string bytes(reinterpret_cast<const char*>(&size), sizeof(size));
  bytes.reserve(Padded(sizeof(size) + size) + tensor_bytes);
  bytes += envelope.SerializeAsString();
  for (const Tensor& tensor : tensors) {
    bytes.resize(Padded(bytes.size()));
    bytes.append(std::string_view(tensor.data<char>(), tensor.byte_size()));
  }
  return bytes;
}

absl::StatusOr<CallMessage> DecodeMessage(
    std::string_view bytes, const std::shared_ptr<const void>& owner) {
  const auto damaged = [] {
    return absl::InternalError("a message between ranks is damaged");
  };
  uint64_t size = 0;
  if (bytes.size() < sizeof(size)) return damaged();
  std::memcpy(&size, bytes.data(), sizeof(size));
  CallMessage message;
  if (!message.envelope.ParseFromString(bytes.substr(sizeof(size), size))) {
    return damaged();
  }
  size_t offset = sizeof(size) + size;
  for (const call::TensorType& stored : message.envelope.tensors()) {
    TensorType type{static_cast<DataType>(stored.dtype()),
                    Shape(stored.shape().begin(), stored.shape().end())};
    const size_t start = Padded(offset);
    offset = start + type.byte_size();
    if (offset > bytes.size()) return damaged();
    message.tensors.emplace_back(
        std::move(type), const_cast<char*>(bytes.data()) + start, owner);
  }
  return message;
}

}  // namespace regatta
