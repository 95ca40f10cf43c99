#include <cstdint>
#include <ostream>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/planner.h"
#include "auto_parallel/reshard/testing/exhaustive_search.h"
#include "auto_parallel/reshard/testing/simulation.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

struct Case {
  const char* mesh;
  Shape shape;
  std::vector<Reduction> reductions = {Reduction::kSum};
};

void PrintTo(const Case& c, std::ostream* out) {
  *out << ShapeToString(c.shape) << "_on_" << c.mesh;
}

class AllPairsTest : public testing::TestWithParam<Case> {
 protected:
  // A step is right for any input, so each is run on data only once.
  void CheckNewSteps(const std::vector<ReshardStep>& steps) {
    for (const ReshardStep& step : steps) {
      if (checked_.emplace(step.kind, step.from, step.to).second) {
        ASSERT_OK(CheckSteps({step}, step.from, step.to, mesh_));
      }
    }
  }

  void CheckPair(const Layout& from, const Layout& to, int64_t latency,
                 const ExhaustiveSearch::Best& best) {
    const ReshardCostModel model{DataType::kUInt8, latency};
    ASSERT_OK_AND_ASSIGN(const auto steps, PlanReshard(from, to, mesh_, model));
    ASSERT_OK(CheckChain(steps, from, to));
    CheckNewSteps(steps);
    ASSERT_EQ(std::pair(steps.empty() ? best.peak
                                      : PeakBytesPerDevice(steps, model.dtype),
                        ReshardCost(steps, model)),
              std::pair(best.peak, best.cost))
        << "latency " << latency << ": " << LayoutToString(from, mesh_) << "; "
        << Describe(steps, mesh_);
  }

  ProcessMesh mesh_ = TestMesh(GetParam().mesh);
  absl::flat_hash_set<std::tuple<StepKind, Layout, Layout>> checked_;
};

TEST_P(AllPairsTest, AreRightAndAsCheapAsAnExhaustiveSearchFinds) {
  const ExhaustiveSearch search(GetParam().shape, mesh_, GetParam().reductions);
  const std::vector<Layout>& layouts = search.layouts();
  for (const int64_t latency : {1, 4096}) {  // Bytes decide, then steps do.
    for (int i = 0; i < std::ssize(layouts); ++i) {
      const auto best = search.From(i, latency);
      for (int j = 0; j < std::ssize(layouts); ++j) {
        ASSERT_NO_FATAL_FAILURE(
            CheckPair(layouts[i], layouts[j], latency, best[j]));
      }
    }
  }
}

std::vector<Case> Cases() {
  std::vector<Case> cases;
  const std::vector<Shape> shapes = {{},     {12},   {10},   {1},      {12, 12},
                                     {7, 5}, {6, 2}, {1, 3}, {6, 4, 5}};
  for (const char* mesh : {"2", "3", "4", "2x2", "2x3"}) {
    for (const Shape& shape : shapes) {
      cases.push_back(
          {mesh, shape, {Reduction::kSum, Reduction::kMax, Reduction::kMin}});
    }
  }
  for (const char* mesh : {"2x2x2", "4x2", "2x3x2"}) {
    for (const Shape& shape : {Shape{10}, {24, 24}, {7, 2}}) {
      cases.push_back({mesh, shape});
    }
  }
  cases.push_back({"2x2x2", {8, 4, 3}});
  return cases;
}

INSTANTIATE_TEST_SUITE_P(SmallMeshes, AllPairsTest, testing::ValuesIn(Cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace regatta
