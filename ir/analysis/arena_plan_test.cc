#include "ir/analysis/arena_plan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta::ir {
namespace {

TEST(ArenaPlanTest, LiveBuffersNeverOverlap) {
  for (int seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto between = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    std::vector<Buffer> buffers(40);
    for (Buffer& buffer : buffers) {
      const int first = between(-1, 30);
      buffer = {int64_t{between(0, 9)} * between(0, 99),
                {first, first + between(0, 8)}};
    }
    ASSERT_OK_AND_ASSIGN(const ArenaPlan plan, PlanArena(buffers));
    const auto end = [&](size_t i) {
      return plan.offsets[i] + buffers[i].bytes;
    };
    for (size_t i = 0; i < buffers.size(); ++i) {
      ASSERT_EQ(plan.offsets[i] % kArenaAlignment, 0);
      ASSERT_LE(end(i), plan.bytes);
      for (size_t j = 0; j < i; ++j) {
        const bool together =
            std::max(buffers[i].range.first, buffers[j].range.first) <=
            std::min(buffers[i].range.last, buffers[j].range.last);
        const bool overlap = std::max(plan.offsets[i], plan.offsets[j]) <
                             std::min(end(i), end(j));
        ASSERT_FALSE(together && overlap) << "seed " << seed;
      }
    }
  }
}

TEST(ArenaPlanTest, TakesTheSmallestGap) {
  // Gaps of 256 and 128 open between buffers that stay.
  ASSERT_OK_AND_ASSIGN(const ArenaPlan plan, PlanArena({{256, {0, 3}},
                                                        {64, {1, 9}},
                                                        {128, {2, 3}},
                                                        {64, {3, 9}},
                                                        {128, {4, 9}},
                                                        {256, {5, 9}}}));
  EXPECT_EQ(plan.bytes, 512);
}

TEST(ArenaPlanTest, ALongChainNeedsTwoBuffers) {
  std::vector<Buffer> buffers;
  for (int op = 0; op < 100'000; ++op) buffers.push_back({640, {op, op + 1}});
  ASSERT_OK_AND_ASSIGN(const ArenaPlan plan, PlanArena(buffers));
  EXPECT_EQ(plan.bytes, 2 * 640);
}

TEST(ArenaPlanTest, RefusesASizeThatWouldOverflow) {
  const std::vector<Buffer> buffers(4096, {int64_t{1} << 52, {0, 1}});
  EXPECT_TRUE(FailsWith(PlanArena(buffers), "the arena needs more than"));
}

}  // namespace
}  // namespace regatta::ir
