#include "framework/io/pir_values.h"

#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

constexpr std::pair<std::string_view, PaddleDataType> kElementTypes[] = {
    {"0.t_f32", PaddleDataType::kFloat32},
    {"0.t_i64", PaddleDataType::kInt64},
    {"0.t_i32", PaddleDataType::kInt32},
    {"0.t_bool", PaddleDataType::kBool},
    {"0.t_ui8", PaddleDataType::kUInt8},
    {"0.t_i8", PaddleDataType::kInt8},
    {"0.t_i16", PaddleDataType::kInt16},
    {"0.t_index", PaddleDataType::kInt64},
    {"0.t_f16", PaddleDataType::kFloat16},
    {"0.t_bf16", PaddleDataType::kBFloat16},
    {"0.t_f64", PaddleDataType::kFloat64},
    {"0.t_c64", PaddleDataType::kComplex64},
    {"0.t_c128", PaddleDataType::kComplex128},
    {"0.t_f8e4m3fn", PaddleDataType::kFloat8E4m3fn},
    {"0.t_f8e5m2", PaddleDataType::kFloat8E5m2},
};

// The data of each starts with an element type and a shape.
constexpr std::pair<std::string_view, VarType> kTensorTypes[] = {
    {"0.t_dtensor", VarType::kLodTensor},
    {"1.t_dense_tensor_array", VarType::kLodTensorArray},
    {"1.t_selected_rows", VarType::kSelectedRows},
    {"1.t_sparse_coo_tensor", VarType::kSparseCoo},
    {"1.t_sparse_csr_tensor", VarType::kSparseCsr},
};

template <typename T, size_t N>
T Lookup(const std::pair<std::string_view, T> (&table)[N], std::string_view tag,
         T fallback) {
  for (const auto& [key, value] : table) {
    if (key == tag) return value;
  }
  return fallback;
}

std::string_view Tag(JsonValue value) {
  return value["#"].string().value_or("");
}

template <typename Read>
auto ReadEach(JsonValue list, Read read) {
  using Item = typename decltype(read(list))::value_type;
  using Result = std::optional<std::vector<Item>>;
  if (!list.is_array()) return Result();
  std::vector<Item> items;
  for (const JsonValue json : list.items()) {
    std::optional<Item> item = read(json);
    if (!item) return Result();
    items.push_back(*std::move(item));
  }
  return Result(std::move(items));
}

std::optional<std::vector<int64_t>> ReadIntegers(JsonValue list) {
  return ReadEach(list, [](JsonValue item) { return item.integer(); });
}

std::optional<bool> ReadBool(JsonValue value) { return value["D"].boolean(); }

std::optional<int64_t> ReadLong(JsonValue value) {
  return value["D"].integer();
}

std::optional<int32_t> Narrow(std::optional<int64_t> number) {
  if (!number || !std::in_range<int32_t>(*number)) return std::nullopt;
  return static_cast<int32_t>(*number);
}

std::optional<int32_t> ReadInt(JsonValue value) {
  return Narrow(ReadLong(value));
}

std::optional<double> ReadDouble(JsonValue value) {
  using Limits = std::numeric_limits<double>;
  const std::optional<std::string_view> special = value["VD"].string();
  if (special == "NAN") return Limits::quiet_NaN();
  if (special == "INF") return Limits::infinity();
  if (special == "-INF") return -Limits::infinity();
  return value["D"].number();
}

std::optional<float> ReadFloat(JsonValue value) {
  const std::optional<double> number = ReadDouble(value);
  if (!number) return std::nullopt;
  return static_cast<float>(*number);
}

std::optional<std::string> ReadString(JsonValue value) {
  return std::optional<std::string>(value["D"].string());
}

std::optional<Scalar> MakeComplex(JsonValue real, JsonValue imag) {
  if (!real.number() || !imag.number()) return std::nullopt;
  return Complex{*real.number(), *imag.number()};
}

std::optional<Scalar> ReadComplex(JsonValue value) {
  return MakeComplex(value["D"].at(0), value["D"].at(1));
}

// A dtype's name, and then one number or two.
std::optional<Scalar> ReadScalar(JsonValue value) {
  const JsonValue data = value["D"];
  const JsonValue number = data.at(1);
  const std::string_view dtype = data.at(0).string().value_or("");
  if (dtype == "bool") return number.boolean();
  if (dtype.starts_with("complex")) return MakeComplex(number, data.at(2));
  if (dtype.find("float") != std::string_view::npos) return number.number();
  return number.integer();
}

// Calls `use` with the reader of a type that lists can also hold.
template <typename Use>
std::optional<Attribute> WithReader(std::string_view tag, Use use) {
  if (tag == "0.a_bool") return use(ReadBool);
  if (tag == "0.a_i32") return use(ReadInt);
  if (tag == "0.a_i64" || tag == "0.a_index") return use(ReadLong);
  if (tag == "0.a_f32") return use(ReadFloat);
  if (tag == "0.a_f64") return use(ReadDouble);
  if (tag == "0.a_c64" || tag == "0.a_c128") return use(ReadComplex);
  if (tag == "1.a_scalar") return use(ReadScalar);
  if (tag == "0.a_str" || tag == "0.a_tensorname" || tag == "1.a_dtype" ||
      tag == "1.a_layout") {
    return use(ReadString);
  }
  return OpaqueValue{std::string(tag)};
}

template <typename T>
std::optional<Attribute> ToAttribute(std::optional<T> value) {
  if (!value) return std::nullopt;
  return Attribute(*std::move(value));
}

std::optional<Attribute> ReadArray(JsonValue list) {
  if (!list.is_array()) return std::nullopt;
  if (!list.at(0).exists()) return std::vector<int32_t>();
  const std::string_view tag = Tag(list.at(0));
  for (const JsonValue item : list.items()) {
    if (Tag(item) != tag) return OpaqueValue{"array of mixed types"};
  }
  return WithReader(
      tag, [&](auto read) { return ToAttribute(ReadEach(list, read)); });
}

std::optional<Attribute> ReadPlace(JsonValue data) {
  const std::optional<int32_t> kind = Narrow(data.at(0).integer());
  const std::optional<int32_t> device = Narrow(data.at(1).integer());
  if (!kind || !device) return std::nullopt;
  return std::vector<int32_t>{*kind, *device};
}

std::optional<Attribute> ReadAny(std::string_view tag, JsonValue value) {
  if (tag.empty()) return std::nullopt;
  if (tag == "0.a_array") return ReadArray(value["D"]);
  if (tag == "1.a_intarray") return ToAttribute(ReadIntegers(value["D"]));
  if (tag == "1.a_place") return ReadPlace(value["D"]);
  return WithReader(tag, [&](auto read) { return ToAttribute(read(value)); });
}

}  // namespace

absl::StatusOr<VarDesc> ReadPirType(JsonValue type, std::string name) {
  VarDesc var(std::move(name));
  const std::string_view tag = Tag(type);
  if (tag.empty()) return absl::InvalidArgumentError("a value has no type");
  const JsonValue data = type["D"];
  if (tag == "0.t_vec") {
    std::vector<VarDesc> elements;
    for (const JsonValue item : data.items()) {
      REGATTA_ASSIGN_OR_RETURN(VarDesc element, ReadPirType(item, ""));
      elements.push_back(std::move(element));
    }
    var.set_type(VarType::kTuple);
    var.set_elements(std::move(elements));
    return var;
  }
  var.set_type(Lookup(kTensorTypes, tag, VarType::kRaw));
  if (var.type() == VarType::kRaw) return var;

  std::optional<std::vector<int64_t>> shape = ReadIntegers(data.at(1));
  if (!shape) {
    return absl::InvalidArgumentError("a tensor's shape is malformed");
  }
  var.set_shape(*std::move(shape));
  var.set_dtype(
      Lookup(kElementTypes, Tag(data.at(0)), PaddleDataType::kUndefined));
  if (var.type() == VarType::kLodTensor) {
    var.set_lod_level(static_cast<int32_t>(data.at(3).items().size()));
  }
  return var;
}

absl::StatusOr<Attribute> ReadPirAttribute(JsonValue attribute) {
  const std::string_view tag = Tag(attribute);
  std::optional<Attribute> value = ReadAny(tag, attribute);
  if (!value) {
    return absl::InvalidArgumentError(
        absl::StrCat("its value does not fit its type '", tag, "'"));
  }
  return *std::move(value);
}

}  // namespace regatta
