#include "ir/passes/pass_manager.h"

#include <utility>

#include "framework/base/status_macros.h"

namespace regatta::ir {

PassManager& PassManager::Add(std::string name, Pass pass) {
  passes_.push_back({std::move(name), std::move(pass)});
  return *this;
}

absl::Status PassManager::Run(Function& function,
                              const PassObserver& observer) const {
  for (const auto& [name, pass] : passes_) {
    REGATTA_RETURN_IF_ERROR(Annotate(pass(function), name));
    if (observer) observer(name, function);
  }
  return absl::OkStatus();
}

}  // namespace regatta::ir
