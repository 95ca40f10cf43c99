#ifndef REGATTA_FRAMEWORK_OP_SCHEMA_H_
#define REGATTA_FRAMEWORK_OP_SCHEMA_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/attribute.h"
#include "framework/op_desc.h"

namespace regatta {

// An input or output of an op. It holds exactly one var, unless it says so.
struct SlotSchema {
  std::string name;
  std::string comment = {};
  bool duplicable = false;  // May hold several.
  bool optional = false;    // May hold none.
};

struct AttrSchema {
  std::string name;
  // Any width of this type will do, as for Attribute::As.
  AttrType type = AttrType::kInt;
  std::string comment = {};
  // Without a default, every op must give the attribute.
  std::optional<Attribute> default_value = std::nullopt;
  std::function<absl::Status(const Attribute&)> check = nullptr;
};

// What every op of one type looks like.
struct OpSchema {
  std::string type;
  std::string comment = {};
  std::vector<SlotSchema> inputs = {};
  std::vector<SlotSchema> outputs = {};
  std::vector<AttrSchema> attrs = {};

  // Checks `op`, and returns it with its slots in this schema's order and its
  // missing attributes at their defaults. Attributes that the schema does not
  // list pass, since Paddle adds its own (`op_role`) to every op.
  absl::StatusOr<OpDesc> Apply(const OpDesc& op) const;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_OP_SCHEMA_H_
