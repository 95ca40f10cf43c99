#include "framework/op_schema.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

// The given slots in the schema's order, without absent arguments.
absl::StatusOr<std::vector<OpDesc::Slot>> MatchSlots(
    std::string_view direction, const std::vector<SlotSchema>& wanted,
    const std::vector<OpDesc::Slot>& given) {
  std::vector<OpDesc::Slot> slots(wanted.size());
  for (const OpDesc::Slot& slot : given) {
    const auto schema = std::ranges::find(wanted, slot.name, &SlotSchema::name);
    if (schema != wanted.end()) {
      slots[schema - wanted.begin()] = slot;
    } else if (!slot.vars.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("it takes no ", direction, " '", slot.name, "'"));
    }
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    slots[i].name = wanted[i].name;
    std::erase(slots[i].vars, kEmptyVarName);
    const size_t count = slots[i].vars.size();
    if (count == 0 && !wanted[i].optional) {
      return absl::InvalidArgumentError(
          absl::StrCat(direction, " '", wanted[i].name, "' is missing"));
    }
    if (count > 1 && !wanted[i].duplicable) {
      return absl::InvalidArgumentError(absl::StrCat(
          direction, " '", wanted[i].name, "' takes one var, not ", count));
    }
  }
  return slots;
}

absl::Status CheckType(const Attribute& value, AttrType type) {
  if (value.type() == type) return absl::OkStatus();
  switch (type) {
    case AttrType::kBool:
      return value.As<bool>().status();
    case AttrType::kInt:
    case AttrType::kLong:
      return value.As<int64_t>().status();
    case AttrType::kFloat:
    case AttrType::kFloat64:
    case AttrType::kScalar:
      return value.As<double>().status();
    case AttrType::kBools:
      return value.As<std::vector<bool>>().status();
    case AttrType::kInts:
    case AttrType::kLongs:
      return value.As<std::vector<int64_t>>().status();
    case AttrType::kFloats:
    case AttrType::kFloat64s:
    case AttrType::kScalars:
      return value.As<std::vector<double>>().status();
    case AttrType::kStrings:
      return value.As<std::vector<std::string>>().status();
    default:
      return absl::InvalidArgumentError(absl::StrCat(
          "it is ", AttrTypeName(value.type()), ", not ", AttrTypeName(type)));
  }
}

absl::Status ApplyAttr(const AttrSchema& schema, OpDesc& op) {
  if (!op.HasAttr(schema.name)) {
    if (!schema.default_value) {
      return absl::InvalidArgumentError("it is missing");
    }
    op.SetAttr(schema.name, *schema.default_value);
  }
  const Attribute& value = *op.FindAttr(schema.name);
  REGATTA_RETURN_IF_ERROR(CheckType(value, schema.type));
  return schema.check ? schema.check(value) : absl::OkStatus();
}

absl::Status Fill(const OpSchema& schema, const OpDesc& given, OpDesc& op) {
  REGATTA_ASSIGN_OR_RETURN(auto inputs,
                           MatchSlots("input", schema.inputs, given.inputs()));
  REGATTA_ASSIGN_OR_RETURN(
      auto outputs, MatchSlots("output", schema.outputs, given.outputs()));
  for (auto& [name, vars] : inputs) op.SetInput(name, std::move(vars));
  for (auto& [name, vars] : outputs) op.SetOutput(name, std::move(vars));
  for (const auto& [name, value] : given.attrs()) op.SetAttr(name, value);
  for (const AttrSchema& attr : schema.attrs) {
    if (absl::Status status = ApplyAttr(attr, op); !status.ok()) {
      return Annotate(status, absl::StrCat("attribute '", attr.name, "'"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OpDesc> OpSchema::Apply(const OpDesc& op) const {
  OpDesc complete(type);
  if (absl::Status status = Fill(*this, op, complete); !status.ok()) {
    return Annotate(status, absl::StrCat("op ", type));
  }
  return complete;
}

}  // namespace regatta
