#include "ops/collective/stall.h"

#include "absl/status/status.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

TEST(ExplainStallTest, NamesOnlyTheEndsOfTheChain) {
  // Rank 5 is silent too, but rank 0 does not depend on it.
  EXPECT_EQ(
      ExplainStall({{0, {1, 1}}, {1, {0, 2, 3}}, {4, {5}}}, 0, 2.5),
      absl::DeadlineExceededError(
          "ranks 2 and 3 stalled: rank 0 waited for the timeout of 2.5 s"));
}

TEST(ExplainStallTest, NamesACycle) {
  EXPECT_TRUE(FailsWith(ExplainStall({{1, {2}}, {2, {3}}, {3, {1}}}, 2, 1),
                        "ranks 1, 2 and 3 stalled waiting for each other"));
}

}  // namespace
}  // namespace regatta
