#include "ops/models/config_keys.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace regatta::models {

ConfigKeys::ConfigKeys(JsonValue object, std::string prefix,
                       absl::Status& status)
    : prefix_(std::move(prefix)), status_(&status) {
  // Of a repeated key the last counts, as it does in Python.
  for (const auto& [key, value] : object.members()) values_[key] = value;
}

ConfigKeys ConfigKeys::Object(std::string_view key) {
  if (Has(key) && !Get(key).is_object()) Fail(key, "must be an object");
  return {Get(key), absl::StrCat(prefix_, key, "."), *status_};
}

JsonValue ConfigKeys::Get(std::string_view key) {
  read_.emplace(key);
  const auto found = values_.find(key);
  return found == values_.end() ? JsonValue() : found->second;
}

bool ConfigKeys::Has(std::string_view key) {
  const JsonValue value = Get(key);
  return value.exists() && !value.is_null();
}

bool ConfigKeys::Bool(std::string_view key, bool fallback) {
  const std::optional<bool> value = Get(key).boolean();
  if (!value && Has(key)) Fail(key, "must be true or false");
  return value.value_or(fallback);
}

int64_t ConfigKeys::Int(std::string_view key, int64_t fallback, int64_t least,
                        int64_t most) {
  const std::optional<int64_t> value = Has(key) ? Get(key).integer() : fallback;
  if (value && *value >= least && *value <= most) return *value;
  Fail(key, absl::StrCat("must be a whole number from ", least, " to ", most));
  return std::clamp<int64_t>(1, least, most);
}

double ConfigKeys::Number(std::string_view key, std::optional<double> fallback,
                          double least, double most) {
  const std::optional<double> value = Has(key) ? Get(key).number() : fallback;
  if (value && *value >= least && *value <= most) return *value;
  Fail(key, absl::StrCat("must be a number from ", least, " to ", most));
  return std::clamp(1.0, least, most);
}

std::string_view ConfigKeys::String(std::string_view key,
                                    std::string_view fallback) {
  const std::optional<std::string_view> value = Get(key).string();
  if (!value && Has(key)) Fail(key, "must be a string");
  return value.value_or(fallback);
}

void ConfigKeys::Fail(std::string_view key, std::string_view cause) {
  status_->Update(
      absl::InvalidArgumentError(absl::StrCat("'", prefix_, key, "' ", cause)));
}

std::vector<std::pair<std::string_view, JsonValue>> ConfigKeys::Unread() const {
  std::vector<std::pair<std::string_view, JsonValue>> unread;
  for (const auto& [key, value] : values_) {
    if (!value.is_null() && !read_.contains(key)) {
      unread.emplace_back(key, value);
    }
  }
  return unread;
}

}  // namespace regatta::models
