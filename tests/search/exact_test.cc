// The search against a brute force, on seeded small graphs.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "auto_parallel/search/search.h"
#include "auto_parallel/step/layers.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/autodiff/differentiate.h"
#include "tests/search/brute_force.h"
#include "tests/search/random_case.h"

namespace regatta {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kNoLimit = int64_t{1} << 40;
constexpr double kEffort = 300;

// One microbatch's work, made without the search.
struct Step {
  Step(Microbatches split, Recompute recompute, const Cluster& cluster)
      : batches(std::move(split)),
        work(StepGraph::ForTraining(
            batches.module, *ops::Differentiate(batches.module),
            ChooseRecomputed(batches.module.function, recompute), batches.count,
            cluster.device.target())) {}

  Microbatches batches;
  StepGraph work;
};

// What the brute force of inference covers.
StepRequest OneTask(const ProcessMesh& mesh) {
  return {.mesh = mesh, .stage_axis = "", .microbatches = 1};
}

bool IsSmall(const CostTerms& terms, bool has_limit) {
  const BruteForceSize size = SizeOfBruteForce(terms);
  return size.splits * size.layouts <= 6000 &&
         (!has_limit || size.plans <= 8000);
}

void ExpectOptimal(const SearchSummary& summary, double best) {
  ASSERT_EQ(summary.fits, best < kInfinity);
  if (!summary.fits) return;
  EXPECT_NEAR(summary.price.step_seconds, best, 1e-9 * best);
  EXPECT_LE(summary.price.peak_bytes_per_device, summary.memory_limit);
  EXPECT_LE(summary.lower_bound_seconds, best);
  EXPECT_GT(summary.lower_bound_seconds, 0);
  EXPECT_TRUE(summary.is_exact);
}

struct Case {
  Case(uint64_t seed, bool is_training, bool has_limit) : random(seed) {
    mesh = *ProcessMesh::Parse(random.Pick({"2", "2", "3", "4", "2x2", "3x2"}));
    options.cluster = RandomCluster(mesh.size(), random);
    options.effort = kEffort;
    const int most = (mesh.ndim() == 1 ? 4 : 2) - (is_training ? 1 : 0) -
                     (has_limit ? 1 : 0);
    graph = RandomGraph(static_cast<int>(random.Int(1, std::max(most, 1))),
                        is_training, random);
  }

  // Sets a limit that binds, if there is one that some plan keeps to. Now and
  // then it is lower still. `peak` searches.
  bool Tighten(absl::FunctionRef<int64_t(const SearchOptions&)> peak) {
    SearchOptions rough = options;
    rough.effort = 0.01;
    const int64_t fastest = peak(rough);
    rough.memory_limit = 1;
    const int64_t leanest = peak(rough);
    if (leanest >= fastest) return false;
    options.memory_limit =
        random.OneIn(10) ? leanest - 1 : random.Int(leanest, fastest - 1);
    return true;
  }

  ops::ExampleSource random;
  ProcessMesh mesh;
  SearchOptions options;
  ir::Module graph;
};

class ExactTest : public testing::TestWithParam<bool> {};

TEST_P(ExactTest, InferenceEqualsBruteForce) {
  const bool has_limit = GetParam();
  int fitting = 0;
  for (uint64_t seed = 0; fitting < (has_limit ? 50 : 120); ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed, false, has_limit);
    const ir::Function& function = test.graph.function;
    const ir::Module module = InferenceOf(function);
    const StepRequest request = OneTask(test.mesh);
    const CostTerms terms(
        StepGraph::ForInference(function, test.options.cluster.device.target()),
        test.options.cluster, test.mesh);
    if (!IsSmall(terms, has_limit)) continue;
    const auto peak = [&](const SearchOptions& options) {
      return SearchPlan(module, request, options)
          ->summary.price.peak_bytes_per_device;
    };
    if (has_limit && !test.Tighten(peak)) continue;
    ASSERT_OK_AND_ASSIGN(const SearchResult found,
                         SearchPlan(module, request, test.options));
    ExpectOptimal(found.summary, BruteForce(terms, found.summary.memory_limit));
    EXPECT_EQ(PricePlan(terms, found.plan.forward).step_seconds,
              found.summary.price.step_seconds);
    fitting += found.summary.fits ? 1 : 0;
  }
}

TEST_P(ExactTest, TrainingEqualsBruteForce) {
  const bool has_limit = GetParam();
  int fitting = 0;
  for (uint64_t seed = 10000; fitting < (has_limit ? 40 : 80); ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed, true, has_limit);
    StepRequest request{
        .mesh = test.mesh,
        .stage_axis = "",
        .microbatches = test.random.Int(1, 2),
        .zero = test.random.Int(0, 3),
        .recompute = test.random.Pick({Recompute::kNone, Recompute::kFull})};
    const auto batches = SplitBatch(test.graph, *request.microbatches);
    if (!batches.ok()) continue;
    const Step step(*batches, *request.recompute, test.options.cluster);
    const CostTerms terms(step.work, test.options.cluster, test.mesh, -1,
                          *request.zero);
    if (!IsSmall(terms, has_limit)) continue;
    const auto peak = [&](const SearchOptions& options) {
      return SearchPlan(test.graph, request, options)
          ->summary.price.peak_bytes_per_device;
    };
    if (has_limit && !test.Tighten(peak)) continue;
    ASSERT_OK_AND_ASSIGN(const SearchResult found,
                         SearchPlan(test.graph, request, test.options));
    ExpectOptimal(found.summary, BruteForce(terms, found.summary.memory_limit,
                                            {.microbatches = batches->count}));
    fitting += found.summary.fits ? 1 : 0;
  }
}

INSTANTIATE_TEST_SUITE_P(MemoryLimit, ExactTest, testing::Bool());

TEST(FreeMeshTest, InferenceEqualsBruteForceOverMeshes) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    const SearchOptions options{.cluster = RandomCluster(6, random),
                                .effort = kEffort};
    const ir::Function function = RandomGraph(1, false, random).function;
    const StepGraph work =
        StepGraph::ForInference(function, options.cluster.device.target());
    double best = kInfinity;
    for (const char* mesh : {"6", "2x3", "3x2"}) {
      best = std::min(
          best, BruteForce({work, options.cluster, *ProcessMesh::Parse(mesh)},
                           kNoLimit));
    }
    ASSERT_OK_AND_ASSIGN(
        const SearchResult found,
        SearchPlan(InferenceOf(function), OneTask({}), options));
    ExpectOptimal(found.summary, best);
  }
}

// Over one stage or two, at either end of the mesh, and each cut.
double BestOnFourDevices(const Step& step, const Cluster& cluster, int zero) {
  const int64_t count = step.batches.count;
  double best =
      BruteForce({step.work, cluster, *ProcessMesh::Parse("4"), -1, zero},
                 kNoLimit, {.microbatches = count});
  const std::vector<size_t> ends = FindLayerEnds(step.batches.module.function);
  for (size_t cut = 0; cut + 1 < ends.size(); ++cut) {
    const std::vector<int> chunks = ChunksFromEnds({ends[cut], ends.back()});
    for (const int axis : {0, 1}) {
      best = std::min(best, BruteForce({step.work, cluster,
                                        *ProcessMesh::Parse("2x2"), axis, zero},
                                       kNoLimit, {2, 1, count, chunks}));
    }
  }
  return best;
}

TEST(FreeMeshTest, BoundHoldsOverStagesMicrobatchesAndZero) {
  int cases = 0;
  for (uint64_t seed = 0; cases < 4; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    const Cluster cluster = RandomCluster(4, random);
    const ir::Module graph = RandomGraph(2, true, random);
    if (FindLayerEnds(graph.function).size() < 2 || !SplitBatch(graph, 2).ok())
      continue;
    ++cases;
    double best = kInfinity;
    for (const int64_t count : {1, 2}) {
      const Step step(*SplitBatch(graph, count), Recompute::kNone, cluster);
      for (const int zero : {0, 2})
        best = std::min(best, BestOnFourDevices(step, cluster, zero));
    }
    ASSERT_OK_AND_ASSIGN(
        const SearchResult found,
        SearchPlan(graph, {}, {.cluster = cluster, .effort = 20}));
    EXPECT_LE(found.summary.lower_bound_seconds, best);
    EXPECT_LE(found.summary.price.step_seconds, best * 1.02);
  }
}

}  // namespace
}  // namespace regatta
