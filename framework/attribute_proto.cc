#include "framework/attribute_proto.h"

#include <algorithm>
#include <string>
#include <vector>

namespace regatta {
namespace {

bool IsKnown(const proto::Scalar& message) {
  return message.type() >= 1 &&
         std::cmp_less_equal(message.type(), std::variant_size_v<Scalar>);
}

Scalar ScalarFromProto(const proto::Scalar& message) {
  if (message.type() == 1) return message.bool_value();
  if (message.type() == 2) return int64_t{message.long_value()};
  if (message.type() == 3) return message.float64_value();
  return Complex{message.complex_value().real(),
                 message.complex_value().imag()};
}

void ScalarToProto(const Scalar& scalar, proto::Scalar& message) {
  message.set_type(static_cast<int32_t>(scalar.index()) + 1);
  if (const auto* flag = std::get_if<bool>(&scalar)) {
    message.set_bool_value(*flag);
  } else if (const auto* integer = std::get_if<int64_t>(&scalar)) {
    message.set_long_value(*integer);
  } else if (const auto* real = std::get_if<double>(&scalar)) {
    message.set_float64_value(*real);
  } else if (const auto* complex = std::get_if<Complex>(&scalar)) {
    message.mutable_complex_value()->set_real(complex->real);
    message.mutable_complex_value()->set_imag(complex->imag);
  }
}

template <typename T, typename Field>
std::vector<T> ToVector(const Field& field) {
  std::vector<T> list;
  list.reserve(field.size());
  for (const auto& item : field) list.push_back(T{item});
  return list;
}

// Stores each type of value in its own field.
struct FieldSetter {
  void operator()(int32_t value) const { to.set_int_value(value); }
  void operator()(float value) const { to.set_float_value(value); }
  void operator()(bool value) const { to.set_bool_value(value); }
  void operator()(int64_t value) const { to.set_long_value(value); }
  void operator()(double value) const { to.set_float64_value(value); }
  void operator()(BlockRef value) const { to.set_block(value.index); }
  void operator()(const VarRef& value) const { to.set_var(value.name); }
  void operator()(const std::string& value) const {
    to.set_string_value(value);
  }
  void operator()(const Scalar& value) const {
    ScalarToProto(value, *to.mutable_scalar());
  }
  void operator()(const OpaqueValue&) const { to.Clear(); }
  template <typename T>
  void operator()(const std::vector<T>& list) const {
    for (const T& item : list) Add(item);
  }

  void Add(int32_t item) const { to.add_ints(item); }
  void Add(float item) const { to.add_floats(item); }
  void Add(bool item) const { to.add_bools(item); }
  void Add(int64_t item) const { to.add_longs(item); }
  void Add(double item) const { to.add_float64s(item); }
  void Add(BlockRef item) const { to.add_blocks(item.index); }
  void Add(const VarRef& item) const { to.add_vars(item.name); }
  void Add(const std::string& item) const { to.add_strings(item); }
  void Add(const Scalar& item) const { ScalarToProto(item, *to.add_scalars()); }

  proto::Attr& to;
};

Attribute ScalarsFromProto(const proto::Attr& message) {
  std::vector<Scalar> list;
  for (const proto::Scalar& item : message.scalars()) {
    if (!IsKnown(item)) return OpaqueValue{"SCALARS of an unknown kind"};
    list.push_back(ScalarFromProto(item));
  }
  return list;
}

}  // namespace

Attribute AttributeFromProto(const proto::Attr& message) {
  const int32_t code = message.type();
  switch (std::in_range<uint8_t>(code) ? static_cast<AttrType>(code)
                                       : AttrType::kOpaque) {
    case AttrType::kInt:
      return message.int_value();
    case AttrType::kFloat:
      return message.float_value();
    case AttrType::kString:
      return std::string(message.string_value());
    case AttrType::kInts:
      return ToVector<int32_t>(message.ints());
    case AttrType::kFloats:
      return ToVector<float>(message.floats());
    case AttrType::kStrings:
      return ToVector<std::string>(message.strings());
    case AttrType::kBool:
      return message.bool_value();
    case AttrType::kBools:
      return ToVector<bool>(message.bools());
    case AttrType::kBlock:
      return BlockRef{message.block()};
    case AttrType::kLong:
      return int64_t{message.long_value()};
    case AttrType::kBlocks:
      return ToVector<BlockRef>(message.blocks());
    case AttrType::kLongs:
      return ToVector<int64_t>(message.longs());
    case AttrType::kFloat64s:
      return ToVector<double>(message.float64s());
    case AttrType::kVar:
      return VarRef{std::string(message.var())};
    case AttrType::kVars:
      return ToVector<VarRef>(message.vars());
    case AttrType::kFloat64:
      return message.float64_value();
    case AttrType::kScalar:
      if (IsKnown(message.scalar())) return ScalarFromProto(message.scalar());
      return OpaqueValue{"SCALAR of an unknown kind"};
    case AttrType::kScalars:
      return ScalarsFromProto(message);
    default:
      return OpaqueValue{std::to_string(code)};
  }
}

proto::Attr AttributeToProto(const Attribute& attribute) {
  proto::Attr message;
  message.set_type(static_cast<int32_t>(attribute.type()));
  std::visit(FieldSetter{message}, attribute.value());
  return message;
}

}  // namespace regatta
