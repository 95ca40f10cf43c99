#include "framework/attribute.h"

#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/paddle_types.h"

namespace regatta {
namespace {

template <typename T>
constexpr bool kIsList = false;
template <typename T>
constexpr bool kIsList<std::vector<T>> = true;

template <typename T>
std::string Describe() {
  if constexpr (kIsList<T>) {
    return "list of " + Describe<typename T::value_type>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "string";
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else {
    return std::is_integral_v<T> ? "integer" : "float";
  }
}

// On 64-bit Linux, long double holds every int64_t and every double exactly.
template <typename To>
std::optional<To> ConvertNumber(long double number) {
  if constexpr (std::is_integral_v<To>) {
    constexpr long double kLimit = 0x1p63L;
    if (std::isnan(number) || number < -kLimit || number >= kLimit) {
      return std::nullopt;
    }
  }
  const To converted = static_cast<To>(number);
  if (converted != number && !std::isnan(number)) return std::nullopt;
  return converted;
}

template <typename To, typename From>
std::optional<To> Convert(const From& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (kIsList<To> && kIsList<From>) {
    To list;
    list.reserve(from.size());
    for (const typename From::value_type& item : from) {
      auto converted = Convert<typename To::value_type>(item);
      if (!converted) return std::nullopt;
      list.push_back(*std::move(converted));
    }
    return list;
  } else if constexpr (std::is_same_v<From, Scalar>) {
    return std::visit([](const auto& held) { return Convert<To>(held); }, from);
  } else if constexpr (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>) {
    return ConvertNumber<To>(from);
  } else {
    return std::nullopt;
  }
}

absl::Status Mismatch(const Attribute& attribute, std::string_view wanted) {
  if (const auto* opaque = attribute.get_if<OpaqueValue>()) {
    return absl::UnimplementedError(
        absl::StrCat("its type ", opaque->type_name, " is not supported"));
  }
  if (attribute.type() == AttrType::kVar ||
      attribute.type() == AttrType::kVars) {
    return absl::UnimplementedError("its value comes from a var at run time");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "its ", AttrTypeName(attribute.type()), " value is no ", wanted));
}

}  // namespace

std::string_view AttrTypeName(AttrType type) {
  constexpr std::string_view kNames[] = {
      "INT",     "FLOAT",   "STRING",   "INTS",  "FLOATS",
      "STRINGS", "BOOLEAN", "BOOLEANS", "BLOCK", "LONG",
      "BLOCKS",  "LONGS",   "FLOAT64S", "VAR",   "VARS",
      "FLOAT64", "SCALAR",  "SCALARS",  "OPAQUE"};
  static_assert(std::size(kNames) == std::variant_size_v<Attribute::Value>);
  return kNames[static_cast<size_t>(type)];
}

Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

bool Attribute::operator==(const Attribute& other) const {
  return value_ == other.value_;
}

template <typename T>
absl::StatusOr<T> Attribute::As() const {
  if constexpr (std::is_same_v<T, DataType>) {
    if (const auto* name = get_if<std::string>()) {
      REGATTA_ASSIGN_OR_RETURN(const auto type, ParsePaddleDataType(*name));
      return FromPaddleDataType(type);
    }
    REGATTA_ASSIGN_OR_RETURN(const int64_t code, As<int64_t>());
    if (!std::in_range<int32_t>(code)) return Mismatch(*this, "dtype");
    return FromPaddleDataType(static_cast<PaddleDataType>(code));
  } else {
    std::optional<T> converted =
        std::visit([](const auto& held) { return Convert<T>(held); }, value_);
    if (!converted) return Mismatch(*this, Describe<T>());
    return *std::move(converted);
  }
}

template absl::StatusOr<bool> Attribute::As() const;
template absl::StatusOr<int64_t> Attribute::As() const;
template absl::StatusOr<double> Attribute::As() const;
template absl::StatusOr<std::string> Attribute::As() const;
template absl::StatusOr<DataType> Attribute::As() const;
template absl::StatusOr<std::vector<bool>> Attribute::As() const;
template absl::StatusOr<std::vector<int64_t>> Attribute::As() const;
template absl::StatusOr<std::vector<double>> Attribute::As() const;
template absl::StatusOr<std::vector<std::string>> Attribute::As() const;

}  // namespace regatta
