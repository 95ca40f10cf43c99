#include "framework/op_desc.h"

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/data_type.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

using Slot = OpDesc::Slot;

const std::vector<std::string>& GetSlot(const std::vector<Slot>& slots,
                                        std::string_view name) {
  static const absl::NoDestructor<std::vector<std::string>> none;
  const auto found = std::ranges::find(slots, name, &Slot::name);
  return found == slots.end() ? *none : found->vars;
}

void SetSlot(std::vector<Slot>& slots, std::string_view name,
             std::vector<std::string> vars) {
  const auto found = std::ranges::find(slots, name, &Slot::name);
  if (found == slots.end()) {
    slots.push_back({std::string(name), std::move(vars)});
  } else {
    found->vars = std::move(vars);
  }
}

std::vector<std::string> AllVars(const std::vector<Slot>& slots) {
  std::vector<std::string> vars;
  for (const Slot& slot : slots) {
    vars.insert(vars.end(), slot.vars.begin(), slot.vars.end());
  }
  return vars;
}

}  // namespace

const std::vector<std::string>& OpDesc::Input(std::string_view slot) const {
  return GetSlot(inputs_, slot);
}

const std::vector<std::string>& OpDesc::Output(std::string_view slot) const {
  return GetSlot(outputs_, slot);
}

void OpDesc::SetInput(std::string_view slot, std::vector<std::string> vars) {
  SetSlot(inputs_, slot, std::move(vars));
}

void OpDesc::SetOutput(std::string_view slot, std::vector<std::string> vars) {
  SetSlot(outputs_, slot, std::move(vars));
}

std::vector<std::string> OpDesc::InputArgumentNames() const {
  return AllVars(inputs_);
}

std::vector<std::string> OpDesc::OutputArgumentNames() const {
  return AllVars(outputs_);
}

const Attribute* OpDesc::FindAttr(std::string_view name) const {
  const auto found = std::ranges::find(attrs_, name, &NamedAttribute::name);
  return found == attrs_.end() ? nullptr : &found->value;
}

void OpDesc::SetAttr(std::string_view name, Attribute value) {
  const auto found = std::ranges::find(attrs_, name, &NamedAttribute::name);
  if (found == attrs_.end()) {
    attrs_.push_back({std::string(name), std::move(value)});
  } else {
    found->value = std::move(value);
  }
}

void OpDesc::RemoveAttr(std::string_view name) {
  const auto found = std::ranges::find(attrs_, name, &NamedAttribute::name);
  if (found != attrs_.end()) attrs_.erase(found);
}

template <typename T>
absl::StatusOr<T> OpDesc::Attr(std::string_view name) const {
  const Attribute* attribute = FindAttr(name);
  absl::StatusOr<T> value = attribute == nullptr
                                ? absl::InvalidArgumentError("it is missing")
                                : attribute->As<T>();
  if (value.ok()) return value;
  return Annotate(value.status(),
                  absl::StrCat("attribute '", name, "' of ", type_));
}

#define REGATTA_INSTANTIATE(T) \
  template absl::StatusOr<T> OpDesc::Attr<T>(std::string_view) const
REGATTA_INSTANTIATE(bool);
REGATTA_INSTANTIATE(int64_t);
REGATTA_INSTANTIATE(double);
REGATTA_INSTANTIATE(std::string);
REGATTA_INSTANTIATE(DataType);
REGATTA_INSTANTIATE(std::vector<bool>);
REGATTA_INSTANTIATE(std::vector<int64_t>);
REGATTA_INSTANTIATE(std::vector<double>);
REGATTA_INSTANTIATE(std::vector<std::string>);
#undef REGATTA_INSTANTIATE

std::vector<int32_t> OpDesc::SubBlocks() const {
  std::vector<int32_t> indices;
  for (const auto& [name, value] : attrs_) {
    if (const auto* block = value.get_if<BlockRef>()) {
      indices.push_back(block->index);
    } else if (const auto* blocks = value.get_if<std::vector<BlockRef>>()) {
      for (const BlockRef item : *blocks) indices.push_back(item.index);
    }
  }
  return indices;
}

}  // namespace regatta
