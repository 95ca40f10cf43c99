// When inference gets a pipeline, and what that is predicted to take.

#include <cstdint>
#include <vector>

#include "auto_parallel/cost/report.h"
#include "auto_parallel/search/search.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "tests/search/random_case.h"

namespace regatta {
namespace {

constexpr int64_t kRows = 8;  // Of four tokens each.
constexpr int64_t kWidth = 512;
constexpr int64_t kBlocks = 8;  // Of two square weights each.
constexpr int64_t kWeightBytes = kBlocks * 2 * kWidth * kWidth * 4;

ir::Module Blocks(int64_t blocks = kBlocks) {
  return InferenceOf(ResidualBlocks(std::vector<int64_t>(blocks, 1), kRows,
                                    kWidth, /*has_loss=*/false)
                         .function);
}

// Only FLOPs and links take time, at 1e9 FLOPs and 1e6 bytes a second.
SearchOptions Ideal() {
  return {.cluster = {.devices = 4,
                      .devices_per_node = 4,
                      .device = {.kind = DeviceSpec::Kind::kGpu,
                                 .memory_bytes = 1 << 30,
                                 .float32_flops = 1e9,
                                 .float16_flops = 1e9,
                                 .element_operations = 1e19,
                                 .memory_bandwidth = 1e19,
                                 .cache_bandwidth = 1e19},
                      .within_node = {1e6},
                      .between_nodes = {1e6},
                      .gamma = 1},
          .effort = 0.2};
}

ProcessMesh Mesh(const char* text) { return *ProcessMesh::Parse(text); }

TEST(InferencePipelineTest, TwoEqualStagesTakeOnePeriodMoreThanMicrobatches) {
  constexpr int64_t kMicrobatches = 4;
  const SearchOptions options = Ideal();
  ASSERT_OK_AND_ASSIGN(const SearchResult found,
                       SearchPlan(Blocks(),
                                  {.mesh = Mesh("2"),
                                   .stage_axis = "x",
                                   .interleave = 1,
                                   .microbatches = kMicrobatches},
                                  options));
  EXPECT_EQ(found.plan.stages(), 2);
  EXPECT_EQ(found.plan.batches.count, kMicrobatches);

  // A stage has half of the matmuls, and pays for half of the one send.
  constexpr double kTokens = 4.0 * kRows / kMicrobatches;
  constexpr double kMatmul = 2 * kTokens * kWidth * kWidth / 1e9;
  constexpr double kSend = 4 * kTokens * kWidth / 1e6;
  constexpr double kPeriod = kBlocks * kMatmul + kSend / 2;
  ASSERT_OK_AND_ASSIGN(const CostReport report,
                       ReportStep(found.plan, options.cluster));
  EXPECT_NEAR(report.step_seconds, (kMicrobatches + 1) * kPeriod, 1e-9);
  EXPECT_EQ(report.step_seconds, found.summary.price.step_seconds);
  EXPECT_LE(found.summary.lower_bound_seconds, report.step_seconds);
  EXPECT_NEAR(report.time.bubble, kPeriod, 1e-9);
  EXPECT_EQ(report.communicated_bytes, kRows * 4 * kWidth * 4);
  for (int stage = 0; stage < 2; ++stage) {
    EXPECT_EQ(report.stages[stage].memory.weights, kWeightBytes / 2);
    const std::vector<PipelineTask>& tasks = report.stages[stage].timeline;
    ASSERT_EQ(tasks.size(), kMicrobatches);
    for (int i = 0; i < kMicrobatches; ++i) {
      EXPECT_FALSE(tasks[i].backward);
      EXPECT_NEAR(tasks[i].start, (stage + i) * kPeriod, 1e-9);
    }
  }
}

TEST(InferencePipelineTest, MicrobatchesDoNotShrinkInputsAndResults) {
  const SearchOptions options = Ideal();
  ASSERT_OK_AND_ASSIGN(const SearchResult found,
                       SearchPlan(Blocks(),
                                  {.mesh = Mesh("2"),
                                   .stage_axis = "x",
                                   .interleave = 1,
                                   .microbatches = kRows},
                                  options));
  // The first stage has the whole input, and the second the whole result.
  constexpr int64_t kBatchBytes = kRows * 4 * kWidth * 4;
  for (const MemoryBreakdown& memory : found.summary.price.stage_memory) {
    EXPECT_EQ(memory.activations, kBatchBytes / kRows * (kRows - 1));
    EXPECT_GE(memory.transient, kBatchBytes / kRows);
  }
}

TEST(InferencePipelineTest, GivenStagesGetMicrobatchesToFillThem) {
  ASSERT_OK_AND_ASSIGN(
      const SearchResult found,
      SearchPlan(Blocks(), {.mesh = Mesh("4"), .stage_axis = "x"}, Ideal()));
  EXPECT_EQ(found.plan.stages(), 4);
  // Without latency, more microbatches only shrink the bubble.
  EXPECT_EQ(found.plan.batches.count, kRows);
}

TEST(InferencePipelineTest, WeightsThatMustStayWholeFitAsAPipeline) {
  StepRequest request{.mesh = Mesh("4"), .pins = {{"w*", "[_,_]"}}};
  SearchOptions options = Ideal();
  ASSERT_OK_AND_ASSIGN(SearchResult found,
                       SearchPlan(Blocks(), request, options));
  EXPECT_EQ(found.plan.stages(), 1);
  EXPECT_EQ(found.plan.batches.count, 1);

  options.memory_limit = kWeightBytes / 3;
  ASSERT_OK_AND_ASSIGN(found, SearchPlan(Blocks(), request, options));
  EXPECT_TRUE(found.summary.fits);
  EXPECT_EQ(found.plan.stages(), 4);
  EXPECT_LE(found.summary.lower_bound_seconds,
            found.summary.price.step_seconds);
  ASSERT_OK_AND_ASSIGN(const CostReport report,
                       ReportStep(found.plan, options.cluster));
  EXPECT_LE(report.peak_bytes_per_device, kWeightBytes / 3);

  request.stage_axis = "";
  ASSERT_OK_AND_ASSIGN(found, SearchPlan(Blocks(), request, options));
  EXPECT_FALSE(found.summary.fits);
}

// Split weights need a collective in each block, and stages only one send.
TEST(InferencePipelineTest, MoreEffortFindsAFasterPipelineOnSlowLinks) {
  const ir::Module module = Blocks(4 * kBlocks);
  SearchOptions options = Ideal();
  options.memory_limit = 4 * kWeightBytes * 2 / 3;
  ASSERT_OK_AND_ASSIGN(const SearchResult split,
                       SearchPlan(module, {Mesh("2")}, options));
  ASSERT_TRUE(split.summary.fits);
  EXPECT_EQ(split.plan.stages(), 1);

  options.effort = 1.1;
  ASSERT_OK_AND_ASSIGN(const SearchResult staged,
                       SearchPlan(module, {Mesh("2")}, options));
  ASSERT_TRUE(staged.summary.fits);
  EXPECT_EQ(staged.plan.stages(), 2);
  EXPECT_LT(staged.summary.price.step_seconds,
            split.summary.price.step_seconds);
  EXPECT_LE(staged.summary.lower_bound_seconds,
            staged.summary.price.step_seconds);
}

}  // namespace
}  // namespace regatta
