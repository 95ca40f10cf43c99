#ifndef REGATTA_FRAMEWORK_IO_JSON_DOCUMENT_H_
#define REGATTA_FRAMEWORK_IO_JSON_DOCUMENT_H_

// Read-only JSON, in one flat array: a large program takes a fraction of the
// memory of a tree, and looking up what is not there never throws.

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace regatta {

class JsonValue;

class JsonDocument {
 public:
  static absl::StatusOr<JsonDocument> Parse(std::string_view text,
                                            int max_depth);

  // Valid until the document is moved or destroyed.
  JsonValue root() const;

 private:
  friend class JsonValue;
  friend class JsonBuilder;

  enum class Kind : uint8_t {
    kNull,
    kBool,
    kInteger,
    kFloat,
    kString,
    kArray,
    kObject,
  };

  // A container is followed by all that it holds.
  struct Entry {
    Kind kind;
    uint32_t key;  // In strings_, for a member of an object.
    // A bool, an integer, a float's bits, a position in strings_, or the number
    // of entries inside a container.
    int64_t payload;
  };

  std::vector<Entry> entries_;
  std::deque<std::string> strings_;  // Each only once.
};

// A value in a document, or a missing one.
class JsonValue {
 public:
  JsonValue() = default;

  bool exists() const { return entry_ != nullptr; }
  bool is_null() const { return Is(Kind::kNull); }
  bool is_array() const { return Is(Kind::kArray); }
  bool is_object() const { return Is(Kind::kObject); }

  // Each is empty for another type of value. An integer is also a number.
  std::optional<bool> boolean() const;
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;
  std::optional<std::string_view> string() const;

  // An array's items; none for another type of value.
  std::vector<JsonValue> items() const;
  // An object's keys and values, in order and with any repeats.
  std::vector<std::pair<std::string_view, JsonValue>> members() const;
  // These walk the container, and give a missing value if they find nothing.
  JsonValue operator[](std::string_view key) const;
  JsonValue at(size_t position) const;

 private:
  friend class JsonDocument;
  using Entry = JsonDocument::Entry;
  using Kind = JsonDocument::Kind;

  JsonValue(const JsonDocument* document, const Entry* entry)
      : document_(document), entry_(entry) {}
  bool Is(Kind kind) const { return exists() && entry_->kind == kind; }
  static const Entry* After(const Entry* entry);

  const JsonDocument* document_ = nullptr;
  const Entry* entry_ = nullptr;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_JSON_DOCUMENT_H_
