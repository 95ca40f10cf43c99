#ifndef REGATTA_FRAMEWORK_SCOPE_H_
#define REGATTA_FRAMEWORK_SCOPE_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "framework/base/tensor.h"

namespace regatta {

// The values of vars, by name. A scope sees its parent's values, and shadows
// them when it sets its own.
class Scope {
 public:
  // `parent`, if any, must outlive this scope.
  explicit Scope(const Scope* parent = nullptr) : parent_(parent) {}

  // The result stays valid until the name is erased.
  Tensor* Set(std::string_view name, Tensor value);
  // Looks here, then in the parents. Null if there is none.
  const Tensor* Find(std::string_view name) const;
  Tensor* FindLocal(std::string_view name);
  void Erase(std::string_view name);

 private:
  const Scope* parent_;
  std::map<std::string, Tensor, std::less<>> values_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_SCOPE_H_
