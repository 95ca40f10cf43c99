#ifndef REGATTA_OPS_PASSES_RECOGNIZE_H_
#define REGATTA_OPS_PASSES_RECOGNIZE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/core/function.h"
#include "ir/core/module.h"
#include "ir/passes/pass_manager.h"

// Saved programs spell some core ops, such as attention, as many small ones. A
// pattern finds those, and has the name of the core op that replaces them.

namespace regatta::ops {

std::vector<std::string> PatternNames();

// The patterns whose core op is in `function`, or in its regions.
std::vector<std::string> PatternsIn(const ir::Function& function);

struct RecognizeOptions {
  std::vector<std::string> patterns = PatternNames();

  // Names or globs of the activations that a user refers to. A pattern that
  // would remove one is not applied anywhere, so that layers stay alike.
  std::vector<std::string> kept;
};

// `module` is simplified, and stays so.
absl::Status Recognize(ir::Module& module, const RecognizeOptions& options = {},
                       const ir::PassObserver& observer = nullptr);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_RECOGNIZE_H_
