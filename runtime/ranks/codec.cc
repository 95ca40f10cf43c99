#include "runtime/ranks/codec.h"

#include <cstring>

// The bytes are the size of the fields, the fields, and each tensor's elements
// on a boundary that suits any dtype. A number takes a byte for every 7 bits.

namespace regatta {
namespace {

constexpr size_t kAlignment = alignof(std::max_align_t);
constexpr uint8_t kMoreBytes = 0x80;

size_t Padded(size_t size) {
  return (size + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

void Encoder::WriteNumber(uint64_t number) {
  for (; number >= kMoreBytes; number >>= 7) {
    fields_.push_back(static_cast<char>(number | kMoreBytes));
  }
  fields_.push_back(static_cast<char>(number));
}

void Encoder::WriteString(std::string_view text) {
  WriteNumber(text.size());
  fields_.append(text);
}

void Encoder::WriteTensor(const Tensor& tensor) {
  Write(tensor.type());
  tensors_.push_back(tensor);
}

bool Encoder::WriteIdentity(const void* object) {
  if (object == nullptr) {
    WriteNumber(0);
    return false;
  }
  const auto [entry, is_new] =
      identities_.try_emplace(object, identities_.size() + 1);
  WriteNumber(entry->second);
  return is_new;
}

std::string Encoder::Finish() const {
  const uint64_t size = fields_.size();
  size_t total = sizeof(size) + size;
  for (const Tensor& tensor : tensors_) {
    total = Padded(total) + tensor.byte_size();
  }
  std::string bytes(reinterpret_cast<const char*>(&size), sizeof(size));
  bytes.reserve(total);
  bytes += fields_;
  for (const Tensor& tensor : tensors_) {
    bytes.resize(Padded(bytes.size()));
    bytes.append(std::string_view(tensor.data<char>(), tensor.byte_size()));
  }
  return bytes;
}

Decoder::Decoder(std::string_view bytes, std::shared_ptr<const void> owner)
    : bytes_(bytes), owner_(std::move(owner)) {
  uint64_t size = 0;
  if (!Require(bytes.size() >= sizeof(size))) return;
  std::memcpy(&size, bytes.data(), sizeof(size));
  if (!Require(size <= bytes.size() - sizeof(size))) return;
  fields_ = bytes.substr(sizeof(size), size);
  tensors_end_ = sizeof(size) + size;
}

uint64_t Decoder::ReadNumber() {
  uint64_t number = 0;
  for (int shift = 0; Require(shift < 64 && !fields_.empty()); shift += 7) {
    const auto byte = static_cast<uint8_t>(fields_.front());
    fields_.remove_prefix(1);
    number |= static_cast<uint64_t>(byte & ~kMoreBytes) << shift;
    if (byte < kMoreBytes) return number;
  }
  return 0;
}

size_t Decoder::ReadCount() {
  const uint64_t count = ReadNumber();
  return Require(count <= fields_.size()) ? count : 0;
}

std::string_view Decoder::ReadString() {
  const size_t size = ReadCount();
  const std::string_view text = fields_.substr(0, size);
  fields_.remove_prefix(size);
  return text;
}

Tensor Decoder::ReadTensor() {
  auto type = Read<TensorType>();
  if (!Require(CheckShape(type.shape).ok())) return {};
  const size_t start = Padded(tensors_end_);
  tensors_end_ = start + type.byte_size();
  if (!Require(tensors_end_ <= bytes_.size())) return {};
  return {std::move(type), const_cast<char*>(bytes_.data()) + start, owner_};
}

bool Decoder::Require(bool condition) { return ok_ = ok_ && condition; }

absl::Status Decoder::Finish() {
  if (Require(fields_.empty() && tensors_end_ == bytes_.size())) {
    return absl::OkStatus();
  }
  return absl::InternalError(
      "a message between ranks is damaged, or they are different builds of "
      "Regatta");
}

}  // namespace regatta
