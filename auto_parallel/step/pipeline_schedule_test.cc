#include "auto_parallel/step/pipeline_schedule.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

TEST(PipelineScheduleTest, TheBubbleAndTheLiveTasksAreThoseOf1F1B) {
  for (int stages = 1; stages <= 5; ++stages) {
    for (int interleave = 1; interleave <= 3; ++interleave) {
      for (int64_t microbatches = 1; microbatches <= 15; ++microbatches) {
        const auto schedule = SchedulePipeline(
            stages, std::vector<ChunkTimes>(size_t{1} * stages * interleave),
            microbatches);
        ASSERT_OK(schedule.status());
        // Each further turn through the stages waits for the missing ones.
        const int64_t gaps =
            (stages - microbatches % stages) % stages * (interleave - 1);
        const double end = (*schedule)[0].back().end;
        const int64_t busy = microbatches * interleave + stages - 1;
        EXPECT_GE(end, 3 * busy);
        EXPECT_LE(end, 3 * (busy + gaps));
        for (int stage = 0; stage < stages; ++stage) {
          int64_t live = 0;
          int64_t most = 0;
          for (const PipelineTask& task : (*schedule)[stage]) {
            live += task.backward ? -1 : 1;
            most = std::max(most, live);
          }
          const int64_t bound =
              MaxLiveTasks(stages, interleave, microbatches, stage);
          EXPECT_TRUE(gaps > 0 ? most <= bound : most == bound);
          EXPECT_TRUE(interleave > 1 || most <= stages - stage);
        }
      }
    }
  }
}

TEST(PipelineScheduleTest, ATransferDelaysBothDirections) {
  ASSERT_OK_AND_ASSIGN(const auto schedule,
                       SchedulePipeline(2, {{1, 2, 10}, {3, 4, 0}}, 1));
  EXPECT_EQ(schedule[0].back().end, 1 + 10 + 3 + 4 + 10 + 2);
}

}  // namespace
}  // namespace regatta
