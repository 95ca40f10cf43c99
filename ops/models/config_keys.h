#ifndef REGATTA_OPS_MODELS_CONFIG_KEYS_H_
#define REGATTA_OPS_MODELS_CONFIG_KEYS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "framework/io/json_document.h"

namespace regatta::models {

// One object of a config.json, which knows the keys that nothing has read.
//
// A reader gives its fallback for a key that is absent or null. If it fails, it
// keeps the first error in `status` and gives a value within its range.
class ConfigKeys {
 public:
  // Messages put `prefix` before a key.
  ConfigKeys(JsonValue object, std::string prefix, absl::Status& status);
  ConfigKeys Object(std::string_view key);

  JsonValue Get(std::string_view key);
  bool Has(std::string_view key);  // And is not null.
  bool empty() const { return values_.empty(); }

  bool Bool(std::string_view key, bool fallback);
  int64_t Int(std::string_view key, int64_t fallback, int64_t least,
              int64_t most);
  // Without a fallback, the key is needed.
  double Number(std::string_view key, std::optional<double> fallback,
                double least, double most);
  std::string_view String(std::string_view key, std::string_view fallback);

  // The error is the key, quoted, and then `cause`.
  void Fail(std::string_view key, std::string_view cause);

  // Those that are not null.
  std::vector<std::pair<std::string_view, JsonValue>> Unread() const;

 private:
  std::map<std::string_view, JsonValue> values_;
  std::set<std::string, std::less<>> read_;
  std::string prefix_;
  absl::Status* status_;
};

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_CONFIG_KEYS_H_
