#ifndef REGATTA_IR_PASSES_PASS_MANAGER_H_
#define REGATTA_IR_PASSES_PASS_MANAGER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "ir/core/function.h"

namespace regatta::ir {

using Pass = std::function<absl::Status(Function&)>;

// Sees the function after the named pass, for instance to dump it.
using PassObserver = std::function<void(std::string_view, const Function&)>;

// Runs named passes in the order in which they were added.
class PassManager {
 public:
  PassManager& Add(std::string name, Pass pass);

  // Stops at the first error, and puts the pass's name before it.
  absl::Status Run(Function& function,
                   const PassObserver& observer = nullptr) const;

 private:
  struct NamedPass {
    std::string name;
    Pass pass;
  };
  std::vector<NamedPass> passes_;
};

}  // namespace regatta::ir

#endif  // REGATTA_IR_PASSES_PASS_MANAGER_H_
