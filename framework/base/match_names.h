#ifndef REGATTA_FRAMEWORK_BASE_MATCH_NAMES_H_
#define REGATTA_FRAMEWORK_BASE_MATCH_NAMES_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace regatta {

using NameList = std::vector<const std::string*>;

// Calls `found` with the index of each pattern, in order, and of each name that
// it matches. A name may hold a glob's characters, so a pattern that is a name
// matches only the first such. Each glob takes a pass over the names, so too
// many are an error, before any call.
absl::Status MatchNames(const NameList& patterns, const NameList& names,
                        absl::FunctionRef<void(size_t, size_t)> found);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_MATCH_NAMES_H_
