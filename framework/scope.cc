#include "framework/scope.h"

#include <utility>

namespace regatta {

Tensor* Scope::Set(std::string_view name, Tensor value) {
  return &values_.insert_or_assign(std::string(name), std::move(value))
              .first->second;
}

const Tensor* Scope::Find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    const auto found = scope->values_.find(name);
    if (found != scope->values_.end()) return &found->second;
  }
  return nullptr;
}

Tensor* Scope::FindLocal(std::string_view name) {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

void Scope::Erase(std::string_view name) { values_.erase(std::string(name)); }

}  // namespace regatta
