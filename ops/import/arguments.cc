#include "ops/import/arguments.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/attribute.h"
#include "framework/op_desc.h"
#include "framework/pir_names.h"
#include "ops/import/attributes.h"
#include "ops/import/lowering.h"

namespace regatta::ops::lowering {
namespace {

// Takes `prefix` off `text`, without regard to case and underscores.
bool ConsumeLoosely(std::string_view& text, std::string_view prefix) {
  size_t at = 0;
  for (const char letter : prefix) {
    if (letter == '_') continue;
    while (at < text.size() && text[at] == '_') ++at;
    if (at == text.size() ||
        absl::ascii_tolower(text[at]) != absl::ascii_tolower(letter)) {
      return false;
    }
    ++at;
  }
  text.remove_prefix(at);
  return true;
}

bool IsSameName(std::string_view text, std::string_view name) {
  return ConsumeLoosely(text, name) && text.empty();
}

bool IsTensorFor(std::string_view slot, std::string_view name) {
  return ConsumeLoosely(slot, name) &&
         (slot.empty() || IsSameName(slot, "tensor") ||
          IsSameName(slot, "tensor_list"));
}

bool IsAbsent(absl::Span<const std::string> vars) {
  return vars.empty() || (vars.size() == 1 && vars[0] == kEmptyVarName);
}

size_t CountInputs(const OpDesc& desc, const Form& form) {
  return form.is_pir ? desc.Input(kPirOperands).size() : desc.inputs().size();
}

absl::Span<const std::string> InputVars(const OpDesc& desc, const Form& form,
                                        size_t position) {
  if (!form.is_pir) return desc.inputs()[position].vars;
  return absl::MakeConstSpan(desc.Input(kPirOperands)).subspan(position, 1);
}

std::string_view InputName(const OpDesc& desc, const Form& form,
                           size_t position) {
  if (!form.is_pir) return desc.inputs()[position].name;
  return position < form.operands.size() ? form.operands[position] : "";
}

}  // namespace

bool Argument::is_tensor() const {
  if (attribute == nullptr) return !vars.empty();
  return attribute->type() == AttrType::kVar ||
         attribute->type() == AttrType::kVars;
}

absl::Status Argument::Unsupported() const {
  return absl::UnimplementedError(absl::StrCat(
      attribute != nullptr
          ? absl::StrCat("attribute '", name, "' = ", DescribeValue(*attribute))
          : absl::StrCat("this value of '", name, "'"),
      " is not supported"));
}

Arguments::Arguments(const OpDesc& desc, const Form& form)
    : desc_(desc),
      form_(form),
      input_read_(CountInputs(desc, form), false),
      attribute_read_(desc.attrs().size(), false) {}

Argument Arguments::Find(std::string_view name) {
  absl::Span<const std::string_view> spellings(&name, 1);
  for (const Form::Alias& alias : form_.aliases) {
    if (alias.name == name) spellings = alias.spellings;
  }
  Argument found = {.name = name, .vars = {}};
  for (const std::string_view spelling : spellings)
    FindTensors(spelling, found);
  for (const std::string_view spelling : spellings)
    FindAttribute(spelling, found);
  return found;
}

void Arguments::FindTensors(std::string_view spelling, Argument& found) {
  for (size_t i = 0; i < input_read_.size() && found.vars.empty(); ++i) {
    const absl::Span<const std::string> vars = InputVars(desc_, form_, i);
    const std::string_view slot = InputName(desc_, form_, i);
    if (IsAbsent(vars) || !IsTensorFor(slot, spelling)) continue;
    input_read_[i] = true;
    found.name = slot;
    found.vars = vars;
  }
}

// An attribute that a tensor or an earlier spelling overrides also counts as
// read. So does an empty list, which gives way to a later spelling.
void Arguments::FindAttribute(std::string_view spelling, Argument& found) {
  for (size_t i = 0; i < attribute_read_.size(); ++i) {
    const OpDesc::NamedAttribute& attribute = desc_.attrs()[i];
    if (!IsSameName(attribute.name, spelling)) continue;
    attribute_read_[i] = true;
    if (!found.vars.empty()) continue;
    if (found.attribute != nullptr && !IsEmptyList(*found.attribute)) continue;
    found.name = attribute.name;
    found.attribute = &attribute.value;
  }
}

std::vector<Argument> Arguments::AllInputs() {
  std::vector<Argument> all;
  for (size_t i = 0; i < input_read_.size(); ++i) {
    input_read_[i] = true;
    all.push_back({.name = "", .vars = InputVars(desc_, form_, i)});
  }
  return all;
}

absl::Status Arguments::CheckAllRead() const {
  for (size_t i = 0; i < input_read_.size(); ++i) {
    const absl::Span<const std::string> vars = InputVars(desc_, form_, i);
    if (input_read_[i] || IsAbsent(vars)) continue;
    const std::string_view slot = InputName(desc_, form_, i);
    return absl::UnimplementedError(absl::StrCat(
        "input '", slot.empty() ? vars[0] : slot, "' is not supported"));
  }
  for (size_t i = 0; i < attribute_read_.size(); ++i) {
    const auto& [name, value] = desc_.attrs()[i];
    if (attribute_read_[i] || IsIgnorable(name, value)) continue;
    return Argument{name, &value, {}}.Unsupported();
  }
  return absl::OkStatus();
}

absl::Span<const std::string> Arguments::OutputVars(size_t output) const {
  absl::Span<const std::string> vars;
  if (form_.is_pir) {
    vars = desc_.Output(kPirResults);
    vars = vars.subspan(std::min(output, vars.size()), 1);
  } else if (output < form_.output_slots.size()) {
    for (const OpDesc::Slot& slot : desc_.outputs()) {
      if (IsSameName(slot.name, form_.output_slots[output])) vars = slot.vars;
    }
  }
  return IsAbsent(vars) ? absl::Span<const std::string>() : vars;
}

}  // namespace regatta::ops::lowering
