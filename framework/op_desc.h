#ifndef REGATTA_FRAMEWORK_OP_DESC_H_
#define REGATTA_FRAMEWORK_OP_DESC_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/attribute.h"

namespace regatta {

class BlockDesc;

// Paddle's name for an absent argument.
inline constexpr std::string_view kEmptyVarName = "@EMPTY@";

// An op of a program. Slots and attributes stay in the order they were set in.
class OpDesc {
 public:
  struct Slot {
    std::string name;
    std::vector<std::string> vars;
    bool operator==(const Slot&) const = default;
  };
  struct NamedAttribute {
    std::string name;
    Attribute value;
    bool operator==(const NamedAttribute&) const = default;
  };

  OpDesc() = default;
  explicit OpDesc(std::string type) : type_(std::move(type)) {}

  const std::string& type() const { return type_; }
  void set_type(std::string type) { type_ = std::move(type); }

  // The block that holds this op, or the op that it is a copy of; else null.
  const BlockDesc* block() const { return owner_.block; }

  const std::vector<Slot>& inputs() const { return inputs_; }
  const std::vector<Slot>& outputs() const { return outputs_; }
  // The vars in a slot; none if the op lacks the slot.
  const std::vector<std::string>& Input(std::string_view slot) const;
  const std::vector<std::string>& Output(std::string_view slot) const;
  void SetInput(std::string_view slot, std::vector<std::string> vars);
  void SetOutput(std::string_view slot, std::vector<std::string> vars);
  // The vars of all slots, in order.
  std::vector<std::string> InputArgumentNames() const;
  std::vector<std::string> OutputArgumentNames() const;

  const std::vector<NamedAttribute>& attrs() const { return attrs_; }
  const Attribute* FindAttr(std::string_view name) const;  // Null if absent.
  bool HasAttr(std::string_view name) const {
    return FindAttr(name) != nullptr;
  }
  void SetAttr(std::string_view name, Attribute value);
  void RemoveAttr(std::string_view name);

  // An attribute as a T (see Attribute::As). Errors name the op and attribute.
  template <typename T>
  absl::StatusOr<T> Attr(std::string_view name) const;
  // The same, but `fallback` if it is absent, as it is in older programs.
  template <typename T>
  absl::StatusOr<T> Attr(std::string_view name,
                         std::type_identity_t<T> fallback) const {
    if (!HasAttr(name)) return fallback;
    return Attr<T>(name);
  }

  // The indices of the blocks that its attributes name, in order.
  std::vector<int32_t> SubBlocks() const;

  // What else the file said, in wire format, for writing it back.
  const std::string& other_fields() const { return other_fields_; }
  void set_other_fields(std::string bytes) { other_fields_ = std::move(bytes); }

 private:
  friend class BlockDesc;

  // Assigning to an op leaves it in the block that it is in.
  struct Owner {
    Owner() = default;
    Owner(const Owner&) = default;
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp)
    Owner& operator=(const Owner&) noexcept { return *this; }
    const BlockDesc* block = nullptr;
  };

  std::string type_;
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  std::vector<NamedAttribute> attrs_;
  std::string other_fields_;
  Owner owner_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_OP_DESC_H_
