#include "framework/io/json_document.h"

#include <bit>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace regatta {

// Takes the events of nlohmann's SAX interface, which fixes the method names.
class JsonBuilder {
 public:
  JsonBuilder(JsonDocument& document, size_t size, int max_depth)
      : document_(document), size_(size), max_depth_(max_depth) {}

  const std::string& error() const { return error_; }

  bool null() { return Add(Kind::kNull, 0); }
  bool boolean(bool value) { return Add(Kind::kBool, value ? 1 : 0); }
  bool number_integer(int64_t value) { return Add(Kind::kInteger, value); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value)
               ? number_integer(static_cast<int64_t>(value))
               : number_float(static_cast<double>(value), "");
  }
  bool number_float(double value, const std::string&) {
    return Add(Kind::kFloat, std::bit_cast<int64_t>(value));
  }
  bool string(const std::string& value) {
    return Add(Kind::kString, Intern(value));
  }
  static bool binary(const nlohmann::json::binary_t&) { return false; }
  bool key(const std::string& name) {
    key_ = Intern(name);
    return true;
  }
  bool start_object(size_t) { return Open(Kind::kObject); }
  bool start_array(size_t) { return Open(Kind::kArray); }
  bool end_object() { return Close(); }
  bool end_array() { return Close(); }
  bool parse_error(size_t position, const std::string&, const std::exception&) {
    error_ = position > size_
                 ? "its JSON is truncated"
                 : absl::StrCat("its JSON is malformed at byte ", position);
    return false;
  }

 private:
  using Kind = JsonDocument::Kind;

  bool Add(Kind kind, int64_t payload) {
    document_.entries_.push_back({kind, key_, payload});
    return true;
  }

  bool Open(Kind kind) {
    if (std::ssize(open_) == max_depth_) {
      error_ = absl::StrCat("its JSON is nested deeper than the limit of ",
                            max_depth_);
      return false;
    }
    open_.push_back(std::ssize(document_.entries_));
    return Add(kind, 0);
  }

  bool Close() {
    document_.entries_[open_.back()].payload =
        std::ssize(document_.entries_) - open_.back() - 1;
    open_.pop_back();
    return true;
  }

  uint32_t Intern(const std::string& text) {
    if (const auto found = positions_.find(text); found != positions_.end()) {
      return found->second;
    }
    const auto position = static_cast<uint32_t>(document_.strings_.size());
    positions_.emplace(document_.strings_.emplace_back(text), position);
    return position;
  }

  JsonDocument& document_;
  size_t size_;
  int max_depth_;
  uint32_t key_ = 0;
  std::vector<int64_t> open_;
  absl::flat_hash_map<std::string_view, uint32_t> positions_;
  std::string error_;
};

absl::StatusOr<JsonDocument> JsonDocument::Parse(std::string_view text,
                                                 int max_depth) {
  JsonDocument document;
  JsonBuilder builder(document, text.size(), max_depth);
  if (!nlohmann::json::sax_parse(text, &builder)) {
    return absl::InvalidArgumentError(builder.error());
  }
  return document;
}

JsonValue JsonDocument::root() const { return {this, entries_.data()}; }

const JsonValue::Entry* JsonValue::After(const Entry* entry) {
  const bool is_container =
      entry->kind == Kind::kArray || entry->kind == Kind::kObject;
  return entry + 1 + (is_container ? entry->payload : 0);
}

std::optional<bool> JsonValue::boolean() const {
  if (!Is(Kind::kBool)) return std::nullopt;
  return entry_->payload != 0;
}

std::optional<int64_t> JsonValue::integer() const {
  if (!Is(Kind::kInteger)) return std::nullopt;
  return entry_->payload;
}

std::optional<double> JsonValue::number() const {
  if (Is(Kind::kInteger)) return static_cast<double>(entry_->payload);
  if (Is(Kind::kFloat)) return std::bit_cast<double>(entry_->payload);
  return std::nullopt;
}

std::optional<std::string_view> JsonValue::string() const {
  if (!Is(Kind::kString)) return std::nullopt;
  return document_->strings_[entry_->payload];
}

std::vector<JsonValue> JsonValue::items() const {
  std::vector<JsonValue> items;
  if (!is_array()) return items;
  for (const Entry* at = entry_ + 1; at != After(entry_); at = After(at)) {
    items.push_back(JsonValue(document_, at));
  }
  return items;
}

std::vector<std::pair<std::string_view, JsonValue>> JsonValue::members() const {
  std::vector<std::pair<std::string_view, JsonValue>> members;
  if (!is_object()) return members;
  for (const Entry* at = entry_ + 1; at != After(entry_); at = After(at)) {
    members.emplace_back(document_->strings_[at->key],
                         JsonValue(document_, at));
  }
  return members;
}

JsonValue JsonValue::operator[](std::string_view key) const {
  if (!Is(Kind::kObject)) return {};
  // Of a repeated key the last counts, as it does for Paddle and PruneProgram.
  JsonValue found;
  for (const Entry* at = entry_ + 1; at != After(entry_); at = After(at)) {
    if (document_->strings_[at->key] == key) found = {document_, at};
  }
  return found;
}

JsonValue JsonValue::at(size_t position) const {
  if (!is_array()) return {};
  for (const Entry* at = entry_ + 1; at != After(entry_); at = After(at)) {
    if (position-- == 0) return {document_, at};
  }
  return {};
}

}  // namespace regatta
