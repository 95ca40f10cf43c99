#include "ir/graph_attributes.h"

#include "absl/strings/str_cat.h"

namespace regatta::ir {
namespace {

std::string About(std::string_view name, std::string_view fault) {
  return absl::StrCat("graph attribute '", name, "' ", fault);
}

}  // namespace

absl::Status GraphAttributes::Erase(std::string_view name) {
  if (values_.erase(std::string(name)) == 0) return MissingError(name);
  return absl::OkStatus();
}

absl::Status GraphAttributes::Insert(std::string_view name, std::any value) {
  if (!values_.insert({std::string(name), std::move(value)}).second) {
    return absl::AlreadyExistsError(About(name, "is already set"));
  }
  return absl::OkStatus();
}

absl::Status GraphAttributes::MissingError(std::string_view name) {
  return absl::NotFoundError(About(name, "is not set"));
}

absl::Status GraphAttributes::WrongTypeError(std::string_view name) {
  return absl::InvalidArgumentError(About(name, "has another type"));
}

absl::Status GraphAttributes::NullValueError(std::string_view name) {
  return absl::InvalidArgumentError(About(name, "cannot be null"));
}

}  // namespace regatta::ir
