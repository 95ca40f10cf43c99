#ifndef REGATTA_FRAMEWORK_BASE_STATUS_MACROS_H_
#define REGATTA_FRAMEWORK_BASE_STATUS_MACROS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define REGATTA_RETURN_IF_ERROR(expr)                     \
  do {                                                    \
    if (absl::Status failure_ = (expr); !failure_.ok()) { \
      return failure_;                                    \
    }                                                     \
  } while (false)

#define REGATTA_JOIN_TOKENS(a, b) a##b
#define REGATTA_JOIN(a, b) REGATTA_JOIN_TOKENS(a, b)

// `lhs` may be a declaration, so it cannot be parenthesised.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define REGATTA_ASSIGN_OR_RETURN_VIA(result, lhs, expr) \
  auto result = (expr);                                 \
  if (!result.ok()) return std::move(result).status();  \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define REGATTA_ASSIGN_OR_RETURN(lhs, expr) \
  REGATTA_ASSIGN_OR_RETURN_VIA(REGATTA_JOIN(result_, __COUNTER__), lhs, expr)

namespace regatta {

// Puts "`context`: " before an error's message. An OK status stays OK.
inline absl::Status Annotate(const absl::Status& status,
                             std::string_view context) {
  if (status.ok()) return status;
  return absl::Status(status.code(), std::string(context).append(": ").append(
                                         status.message()));
}

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_STATUS_MACROS_H_
