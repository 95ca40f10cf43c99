#ifndef REGATTA_FRAMEWORK_ATTRIBUTE_H_
#define REGATTA_FRAMEWORK_ATTRIBUTE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace regatta {

// Paddle's attribute types, with Paddle's numbers, and one for all others.
enum class AttrType : uint8_t {
  kInt,
  kFloat,
  kString,
  kInts,
  kFloats,
  kStrings,
  kBool,
  kBools,
  kBlock,
  kLong,
  kBlocks,
  kLongs,
  kFloat64s,
  kVar,
  kVars,
  kFloat64,
  kScalar,
  kScalars,
  kOpaque,
};

// Paddle's spelling, such as "INTS".
std::string_view AttrTypeName(AttrType type);

// A block of the same program.
struct BlockRef {
  int32_t index = 0;
  bool operator==(const BlockRef&) const = default;
};

// A var whose value at run time is the attribute's value.
struct VarRef {
  std::string name;
  bool operator==(const VarRef&) const = default;
};

struct Complex {
  double real = 0;
  double imag = 0;
  bool operator==(const Complex&) const = default;
};

using Scalar = std::variant<bool, int64_t, double, Complex>;

// Stands for a value whose type we do not model, so that reading the attribute
// fails instead of quietly giving a default.
struct OpaqueValue {
  std::string type_name;
  bool operator==(const OpaqueValue&) const = default;
};

// The value of an op's attribute.
class Attribute {
 public:
  // In the order of AttrType.
  using Value = std::variant<
      int32_t, float, std::string, std::vector<int32_t>, std::vector<float>,
      std::vector<std::string>, bool, std::vector<bool>, BlockRef, int64_t,
      std::vector<BlockRef>, std::vector<int64_t>, std::vector<double>, VarRef,
      std::vector<VarRef>, double, Scalar, std::vector<Scalar>, OpaqueValue>;

  // Implicit, so that `op.SetAttr("axis", 1)` reads well.
  template <typename T>
    requires(!std::is_same_v<T, Attribute> && std::is_convertible_v<T, Value>)
  Attribute(T value)  // NOLINT(google-explicit-constructor)
      : value_(std::move(value)) {}

  // Out of line, because a variant this wide is slow to compile.
  Attribute(const Attribute&);
  Attribute(Attribute&&) noexcept;
  Attribute& operator=(const Attribute&);
  Attribute& operator=(Attribute&&) noexcept;
  ~Attribute();
  bool operator==(const Attribute& other) const;

  AttrType type() const { return static_cast<AttrType>(value_.index()); }
  const Value& value() const { return value_; }

  // The value if it is exactly a T, or null.
  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&value_);
  }

  // The value as a T, whichever width Paddle stored it in, since that varies
  // between versions. T is bool, int64_t, double, std::string or a std::vector
  // of one of those, or DataType (from Paddle's code or name). Numbers convert
  // unless that changes them: 2.0 is an int64_t, and 2.5 is an error. An empty
  // list of any type is an empty vector. A VarRef is Unimplemented.
  template <typename T>
  absl::StatusOr<T> As() const;

 private:
  Value value_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_ATTRIBUTE_H_
