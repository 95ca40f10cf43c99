// The search and its bound against every way to cut a pipeline.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "auto_parallel/cost/price.h"
#include "auto_parallel/search/search.h"
#include "auto_parallel/step/layers.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "tests/search/random_case.h"

namespace regatta {
namespace {

struct Case {
  Case(uint64_t seed, int64_t stage_devices, bool trains) : random(seed) {
    const int64_t stages = random.Int(2, 3);
    // Two kinds of layer take turns, and sometimes another comes between.
    std::vector<int64_t> widenings(random.Int(8, 11));
    const int64_t wide = random.Int(2, 5);
    for (size_t i = 0; i < widenings.size(); ++i) {
      widenings[i] = random.OneIn(8) ? random.Int(1, 8) : i % 2 == 0 ? wide : 1;
    }
    graph = ResidualBlocks(widenings, 4 * stages * stage_devices,
                           random.Pick({8, 32}), trains);
    if (!trains) graph.trainable.clear();
    const ProcessMesh mesh = *ProcessMesh::Create(
        {stages, stage_devices}, {}, std::vector<std::string>{"pp", "x"});
    options = {.cluster = RandomCluster(mesh.size(), random),
               .effort = random.Pick({0.3, 1.0})};
    request = {.mesh = mesh,
               .stage_axis = "pp",
               .interleave = random.Int(1, 2),
               .microbatches = stages * random.Pick({1, 2, 4}),
               .zero = random.Int(0, 3),
               .recompute = random.Pick({Recompute::kNone, Recompute::kFull})};
  }

  ops::ExampleSource random;
  ir::Module graph;
  StepRequest request;
  SearchOptions options;
};

// Appends the price of the plan's layouts under every cut.
void PriceEveryCut(const StepPlan& plan, const Cluster& cluster,
                   std::vector<PlanPrice>& prices) {
  const CostTerms terms = *TermsOf(plan, cluster);
  const std::vector<size_t> layer_ends = FindLayerEnds(plan.module().function);
  std::vector<bool> is_cut(layer_ends.size() - 1);
  std::fill_n(is_cut.begin(), plan.stages() * plan.interleave - 1, true);
  do {
    std::vector<size_t> ends;
    for (size_t i = 0; i < layer_ends.size(); ++i) {
      if (i == is_cut.size() || is_cut[i]) ends.push_back(layer_ends[i]);
    }
    const std::vector<int> chunks = ChunksFromEnds(ends);
    prices.push_back(PricePlan(
        terms, plan.forward,
        {plan.stages(), plan.interleave, plan.batches.count, chunks}));
  } while (std::prev_permutation(is_cut.begin(), is_cut.end()));
}

double Fastest(const std::vector<PlanPrice>& prices, int64_t limit) {
  double least = std::numeric_limits<double>::infinity();
  for (const PlanPrice& price : prices) {
    if (price.peak_bytes_per_device > limit) continue;
    least = std::min(least, price.step_seconds);
  }
  return least;
}

class PipelineTest : public testing::TestWithParam<std::tuple<int64_t, bool>> {
};

// The limit is what one of the leaner plans needs, to the byte.
TEST_P(PipelineTest, NoCutBeatsTheBound) {
  constexpr int kCases = 60;
  const auto [stage_devices, trains] = GetParam();
  int tight = 0;
  int best = 0;
  for (uint64_t seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed, stage_devices, trains);
    SearchOptions& options = test.options;
    std::vector<PlanPrice> prices;
    for (const int64_t limit : {int64_t{1}, int64_t{1} << 40}) {
      options.memory_limit = limit;
      ASSERT_OK_AND_ASSIGN(const SearchResult found,
                           SearchPlan(test.graph, test.request, options));
      PriceEveryCut(found.plan, options.cluster, prices);
    }
    std::ranges::sort(prices, {}, &PlanPrice::peak_bytes_per_device);
    const int64_t limit = prices[test.random.Int(0, std::ssize(prices) / 2)]
                              .peak_bytes_per_device;
    options.memory_limit = limit;
    ASSERT_OK_AND_ASSIGN(const SearchResult found,
                         SearchPlan(test.graph, test.request, options));
    // A stage of one device has no layouts to choose, so the cuts are all.
    // Inference is held only to the counts below: annealing misses a few.
    const bool has_all_plans = stage_devices == 1 && trains;
    EXPECT_TRUE(found.summary.fits || !has_all_plans);
    if (!found.summary.fits) continue;
    PriceEveryCut(found.plan, options.cluster, prices);
    const double fastest = Fastest(prices, limit);
    EXPECT_LE(found.summary.lower_bound_seconds, fastest);
    tight += found.summary.lower_bound_seconds > 0.98 * fastest ? 1 : 0;
    best += found.summary.price.step_seconds < 1.01 * fastest ? 1 : 0;
    if (has_all_plans) {
      EXPECT_LE(found.summary.price.step_seconds, 1.02 * fastest);
    }
  }
  EXPECT_GT(tight, 0);
  EXPECT_GT(best, kCases / 2);
}

INSTANTIATE_TEST_SUITE_P(DevicesOfAStage, PipelineTest,
                         testing::Combine(testing::Values(1, 2, 4),
                                          testing::Bool()));

}  // namespace
}  // namespace regatta
