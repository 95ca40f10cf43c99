#ifndef REGATTA_RUNTIME_RANKS_CODEC_H_
#define REGATTA_RUNTIME_RANKS_CODEC_H_

// Turns plain structs into bytes and back, field by field, so that a new field
// reaches the ranks with no code of its own. Both ends are one build of
// Regatta, so the bytes have no version and are never stored.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/tensor.h"
#include "runtime/ranks/fields.h"

namespace regatta {

// Has `static void Write(Encoder&, const T&)` and `static T Read(Decoder&)`.
// This file covers numbers, enums, strings, tensors, containers, optionals,
// variants, shared pointers and aggregates of those. Other classes specialise
// it.
template <typename T>
struct Codec;

class Encoder {
 public:
  template <typename... Ts>
  void Write(const Ts&... values) {
    (Codec<Ts>::Write(*this, values), ...);
  }

  void WriteNumber(uint64_t number);
  void WriteString(std::string_view text);
  void WriteTensor(const Tensor& tensor);

  // Writes which object this is, and returns whether it is new and not null.
  bool WriteIdentity(const void* object);

  std::string Finish() const;

 private:
  std::string fields_;
  std::vector<Tensor> tensors_;
  absl::flat_hash_map<const void*, uint64_t> identities_;
};

// After a failure, it reads zeros and empty containers.
class Decoder {
 public:
  // Tensors are views of `bytes`, which `owner` or else the caller keeps.
  explicit Decoder(std::string_view bytes,
                   std::shared_ptr<const void> owner = nullptr);

  template <typename T>
  T Read() {
    return Codec<std::remove_cvref_t<T>>::Read(*this);
  }

  uint64_t ReadNumber();
  size_t ReadCount();  // Of things that follow, each in a byte or more.
  std::string_view ReadString();
  Tensor ReadTensor();

  // Objects that were shared when they were written are shared again.
  template <typename T>
  std::shared_ptr<const T> ReadShared() {
    const uint64_t identity = ReadNumber();
    if (identity == shared_.size()) {
      shared_.emplace_back();
      auto object = std::make_shared<const T>(Read<T>());
      shared_[identity] = std::move(object);
    }
    if (!Require(identity < shared_.size())) return nullptr;
    return std::static_pointer_cast<const T>(shared_[identity]);
  }

  // Fails unless `condition` holds. Returns whether all is well so far.
  bool Require(bool condition);

  // An error unless all the bytes have been read, without a failure.
  absl::Status Finish();

 private:
  std::string_view bytes_;
  std::string_view fields_;  // Those still to be read.
  size_t tensors_end_ = 0;   // Of those read so far, in `bytes_`.
  std::shared_ptr<const void> owner_;
  std::vector<std::shared_ptr<const void>> shared_ = {nullptr};
  bool ok_ = true;
};

template <typename... Ts>
std::string Encode(const Ts&... values) {
  Encoder encoder;
  encoder.Write(values...);
  return encoder.Finish();
}

template <typename T>
absl::StatusOr<T> Decode(std::string_view bytes,
                         std::shared_ptr<const void> owner = nullptr) {
  Decoder decoder(bytes, std::move(owner));
  T value = decoder.Read<T>();
  if (absl::Status status = decoder.Finish(); !status.ok()) return status;
  return value;
}

// An aggregate's fields. Their count comes first, which tells builds apart.
template <typename T, typename Fields = decltype(FieldsOf(std::declval<T>()))>
struct FieldsCodec;

template <typename T, typename... Fields>
struct FieldsCodec<T, std::tuple<const Fields&...>> {
  static void Write(Encoder& out, const T& value) {
    out.WriteNumber(sizeof...(Fields));
    std::apply([&](const Fields&... fields) { out.Write(fields...); },
               FieldsOf(value));
  }
  static T Read(Decoder& in) {
    in.Require(in.ReadNumber() == sizeof...(Fields));
    return T{in.Read<Fields>()...};  // Braces evaluate from left to right.
  }
};

template <typename T>
struct Codec : FieldsCodec<T> {};

template <typename T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
struct Codec<T> {
  // Plus one, since -1 is common and would take ten bytes.
  static void Write(Encoder& out, T value) {
    out.WriteNumber(static_cast<uint64_t>(value) + 1);
  }
  static T Read(Decoder& in) {
    const uint64_t number = in.ReadNumber();
    return in.Require(true) ? static_cast<T>(number - 1) : T{};
  }
};

template <>
struct Codec<double> {
  static void Write(Encoder& out, double value) {
    out.WriteNumber(std::bit_cast<uint64_t>(value));
  }
  static double Read(Decoder& in) {
    return std::bit_cast<double>(in.ReadNumber());
  }
};

template <>
struct Codec<std::string> {
  static void Write(Encoder& out, const std::string& text) {
    out.WriteString(text);
  }
  static std::string Read(Decoder& in) { return std::string(in.ReadString()); }
};

template <>
struct Codec<Tensor> {
  static void Write(Encoder& out, const Tensor& tensor) {
    out.WriteTensor(tensor);
  }
  static Tensor Read(Decoder& in) { return in.ReadTensor(); }
};

template <std::ranges::sized_range T>
struct Codec<T> {
  using Element = typename T::value_type;

  static void Write(Encoder& out, const T& container) {
    out.WriteNumber(container.size());
    for (const auto& element : container) out.Write<Element>(element);
  }
  static T Read(Decoder& in) {
    T container;
    const size_t count = in.ReadCount();
    if constexpr (requires { container.reserve(count); }) {
      container.reserve(count);
    }
    for (size_t i = 0; i < count; ++i) {
      container.insert(container.end(), in.Read<Element>());
    }
    return container;
  }
};

template <typename A, typename B>
struct Codec<std::pair<A, B>> {
  static void Write(Encoder& out, const std::pair<A, B>& pair) {
    out.Write(pair.first, pair.second);
  }
  static std::pair<A, B> Read(Decoder& in) {
    return {in.Read<std::remove_const_t<A>>(), in.Read<B>()};
  }
};

template <typename T>
struct Codec<std::optional<T>> {
  static void Write(Encoder& out, const std::optional<T>& value) {
    out.Write(value.has_value());
    if (value) out.Write(*value);
  }
  static std::optional<T> Read(Decoder& in) {
    if (!in.Read<bool>()) return std::nullopt;
    return in.Read<T>();
  }
};

template <typename... Ts>
struct Codec<std::variant<Ts...>> {
  using Variant = std::variant<Ts...>;

  static void Write(Encoder& out, const Variant& variant) {
    out.WriteNumber(variant.index());
    std::visit([&](const auto& value) { out.Write(value); }, variant);
  }
  static Variant Read(Decoder& in) {
    constexpr Variant (*kReaders[])(Decoder&) = {ReadAs<Ts>...};
    const uint64_t index = in.ReadNumber();
    return kReaders[in.Require(index < sizeof...(Ts)) ? index : 0](in);
  }

  template <typename T>
  static Variant ReadAs(Decoder& in) {
    return in.Read<T>();
  }
};

template <typename T>
struct Codec<std::shared_ptr<const T>> {
  static void Write(Encoder& out, const std::shared_ptr<const T>& object) {
    if (out.WriteIdentity(object.get())) out.Write(*object);
  }
  static std::shared_ptr<const T> Read(Decoder& in) {
    return in.ReadShared<T>();
  }
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_CODEC_H_
