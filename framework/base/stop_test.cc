#include "framework/base/stop.h"

#include <thread>

#include "gtest/gtest.h"

namespace regatta {
namespace {

TEST(StopTest, AYesLastsAsLongAsItsScopeAndOnlyOnItsThread) {
  EXPECT_FALSE(StopRequested());
  {
    int questions = 0;
    StopScope outer([&] { return ++questions == 1; });
    EXPECT_TRUE(StopRequested());
    std::thread([] { EXPECT_FALSE(StopRequested()); }).join();
    {
      StopScope inner([] { return false; });
      EXPECT_FALSE(StopRequested());
    }
    EXPECT_TRUE(StopRequested());
    EXPECT_EQ(questions, 1);
  }
  EXPECT_FALSE(StopRequested());
}

}  // namespace
}  // namespace regatta
