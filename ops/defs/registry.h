#ifndef REGATTA_OPS_DEFS_REGISTRY_H_
#define REGATTA_OPS_DEFS_REGISTRY_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "ops/defs/op_def.h"

namespace regatta::ops {

// All of these are thread-safe, and definitions live as long as the process.

// Null if there is no such op. Finding a core op takes no lock.
const OpDef* FindOp(std::string_view type);

// The core ops and the registered ones, in order of name.
std::vector<const OpDef*> AllOps();

// Adds an op of your own. It needs a new name, `infer` and `evaluate`. Its kind
// becomes opaque.
absl::Status RegisterOp(OpDef def);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_REGISTRY_H_
