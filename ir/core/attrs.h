#ifndef REGATTA_IR_CORE_ATTRS_H_
#define REGATTA_IR_CORE_ATTRS_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta::ir {

// One attribute's value. Booleans and data types are stored as integers.
class Attr {
 public:
  enum class Kind : uint8_t { kInt, kFloat, kInts, kString, kTensor };

  // Implicit, so that attributes read as `{{"axis", 1}, {"mode", "max"}}`.
  // NOLINTBEGIN(google-explicit-constructor)
  Attr(int64_t value);
  Attr(int value);
  Attr(bool value);
  Attr(DataType value);
  Attr(double value);
  Attr(Ints value);
  Attr(std::string value);
  Attr(const char* value);
  Attr(Tensor value);
  // NOLINTEND(google-explicit-constructor)

  // Out of line: many files copy attributes, and all would compile these.
  Attr(const Attr&);
  Attr(Attr&&) noexcept;
  Attr& operator=(const Attr&);
  Attr& operator=(Attr&&) noexcept;
  ~Attr();

  Kind kind() const { return kind_; }

  // A value of another kind reads as zero or empty.
  int64_t AsInt() const;
  double AsFloat() const;  // Integers convert.
  const Ints& AsInts() const;
  const std::string& AsString() const;
  const Tensor& AsTensor() const;

  // Floats compare by their bits, so 0.0 is not -0.0, and a NaN is itself.
  bool operator==(const Attr& other) const;
  size_t Hash() const;
  std::string ToString() const;

 private:
  Kind kind_;
  int64_t bits_ = 0;
  std::shared_ptr<const void> boxed_;
};

// A core op's attributes, in order of name. One that is absent reads as zero,
// false or empty, so each op spells its attributes to make that the default.
class Attrs {
 public:
  struct Entry {
    std::string name;
    Attr value;
    bool operator==(const Entry&) const = default;
  };

  Attrs();
  Attrs(std::initializer_list<Entry> entries);
  Attrs(const Attrs&);
  Attrs(Attrs&&) noexcept;
  Attrs& operator=(const Attrs&);
  Attrs& operator=(Attrs&&) noexcept;
  ~Attrs();

  void Set(std::string_view name, Attr value);
  const Attr* Find(std::string_view name) const;
  bool Has(std::string_view name) const { return Find(name) != nullptr; }

  int64_t Int(std::string_view name) const;
  bool Bool(std::string_view name) const { return Int(name) != 0; }
  DataType Type(std::string_view name) const {
    return static_cast<DataType>(Int(name));
  }
  double Float(std::string_view name) const;
  const Ints& IntList(std::string_view name) const;
  const std::string& String(std::string_view name) const;
  const Tensor& Literal(std::string_view name) const;

  const std::vector<Entry>& entries() const { return entries_; }

  bool operator==(const Attrs& other) const;
  size_t Hash() const;           // Varies between processes.
  std::string ToString() const;  // "axis=1, perm=[1,0]"

 private:
  const Attr& FindOrZero(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace regatta::ir

#endif  // REGATTA_IR_CORE_ATTRS_H_
