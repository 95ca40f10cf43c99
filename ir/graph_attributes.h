#ifndef REGATTA_IR_GRAPH_ATTRIBUTES_H_
#define REGATTA_IR_GRAPH_ATTRIBUTES_H_

#include <any>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace regatta::ir {

// Named values of any type, which passes leave on a graph for one another.
// Setting a name that is taken, or asking for the wrong type, is an error.
class GraphAttributes {
 public:
  bool Has(std::string_view name) const { return values_.contains(name); }

  template <typename T>
  absl::Status Set(std::string_view name, T value) {
    return Insert(name, Owned<T>{std::make_shared<T>(std::move(value))});
  }

  // `value` must outlive its use here.
  template <typename T>
  absl::Status SetNotOwned(std::string_view name, T* value) {
    if (value == nullptr) return NullValueError(name);
    return Insert(name, value);
  }

  template <typename T>
  absl::StatusOr<T*> Get(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) return MissingError(name);
    if (auto* owned = std::any_cast<Owned<T>>(&found->second)) {
      return owned->value.get();
    }
    if (auto* borrowed = std::any_cast<T*>(&found->second)) return *borrowed;
    return WrongTypeError(name);
  }

  // Sets it to T{} first if it is missing.
  template <typename T>
  absl::StatusOr<T*> GetOrInit(std::string_view name) {
    if (!Has(name)) values_.emplace(name, Owned<T>{std::make_shared<T>()});
    return Get<T>(name);
  }

  absl::Status Erase(std::string_view name);

 private:
  // std::any needs a copyable type, which T may not be. Nothing shares it.
  template <typename T>
  struct Owned {
    std::shared_ptr<T> value;
  };

  absl::Status Insert(std::string_view name, std::any value);
  static absl::Status MissingError(std::string_view name);
  static absl::Status WrongTypeError(std::string_view name);
  static absl::Status NullValueError(std::string_view name);

  std::map<std::string, std::any, std::less<>> values_;
};

// Gives `to` its own copy of an attribute, if `from` has it.
template <typename T>
absl::Status CopyGraphAttrIfExists(const GraphAttributes& from,
                                   GraphAttributes& to, std::string_view name) {
  if (!from.Has(name)) return absl::OkStatus();
  const absl::StatusOr<T*> value = from.Get<T>(name);
  if (!value.ok()) return value.status();
  return to.Set<T>(name, **value);
}

}  // namespace regatta::ir

#endif  // REGATTA_IR_GRAPH_ATTRIBUTES_H_
