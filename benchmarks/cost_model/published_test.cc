#include <string>

#include "absl/strings/str_cat.h"
#include "auto_parallel/cost/report.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/planner/plan_report.h"
#include "framework/io/model.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/models/decoder.h"

namespace regatta {
namespace {

struct PublishedRun {
  std::string model;
  std::string recompute;
  double seconds;
};

class PublishedTest : public testing::TestWithParam<PublishedRun> {};

TEST_P(PublishedTest, IsPredictedWithinEightPercent) {
  const PublishedRun& run = GetParam();
  ASSERT_OK_AND_ASSIGN(models::Decoder decoder, models::FindDecoder(run.model));
  decoder.batch = -1;
  const std::string prefix = absl::StrCat(testing::TempDir(), "/", run.model);
  ASSERT_OK(models::WriteDecoder(decoder, prefix).status());
  ASSERT_OK_AND_ASSIGN(const Model model, LoadModel(prefix));
  ASSERT_OK_AND_ASSIGN(
      const PlanFile stored,
      ReadPlan(absl::StrCat("benchmarks/cost_model/published/", run.model, "-",
                            run.recompute, ".json")));
  ASSERT_OK_AND_ASSIGN(const PlanReport planned,
                       ReportPlan(model, {.file = stored}));
  const CostReport& report = planned.cost;
  EXPECT_NEAR(report.step_seconds, run.seconds, 0.08 * run.seconds);
  // They did run, so they must fit.
  EXPECT_LE(report.peak_bytes_per_device, planned.cluster.device.memory_bytes);
}

// Table 5 of Korthikanti et al., arXiv 2205.05198, as Calculon records it.
INSTANTIATE_TEST_SUITE_P(
    Megatron, PublishedTest,
    testing::Values(PublishedRun{"gpt-22b", "full", 1.42},
                    PublishedRun{"gpt-22b", "selective", 1.10},
                    PublishedRun{"gpt3-175b", "full", 18.13},
                    PublishedRun{"gpt3-175b", "selective", 13.75}));

}  // namespace
}  // namespace regatta
