#ifndef REGATTA_FRAMEWORK_TESTING_STATUS_CHECKS_H_
#define REGATTA_FRAMEWORK_TESTING_STATUS_CHECKS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/status_macros.h"
#include "gtest/gtest.h"

namespace regatta {

inline testing::AssertionResult IsOk(const absl::Status& status) {
  if (status.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << status;
}

// Whether `status` is an error whose message holds `text`.
inline testing::AssertionResult FailsWith(const absl::Status& status,
                                          std::string_view text) {
  if (!status.ok() && status.message().find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected an error with '" << text << "', got " << status;
}

template <typename T>
testing::AssertionResult FailsWith(const absl::StatusOr<T>& result,
                                   std::string_view text) {
  return FailsWith(result.status(), text);
}

}  // namespace regatta

#define EXPECT_OK(expr) EXPECT_TRUE(::regatta::IsOk(expr))
#define ASSERT_OK(expr) ASSERT_TRUE(::regatta::IsOk(expr))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ASSERT_OK_AND_ASSIGN_VIA(result, lhs, expr) \
  auto result = (expr);                             \
  ASSERT_OK(result.status());                       \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK_AND_ASSIGN(lhs, expr) \
  ASSERT_OK_AND_ASSIGN_VIA(REGATTA_JOIN(result_, __COUNTER__), lhs, expr)

#endif  // REGATTA_FRAMEWORK_TESTING_STATUS_CHECKS_H_
