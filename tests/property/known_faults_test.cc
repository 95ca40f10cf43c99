// Small programs on which other systems have given wrong answers, from Paddle's
// ops to the gathered result. The expected values are plain arithmetic.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "tests/property/paddle_program.h"

namespace regatta {
namespace {

using Numbers = std::vector<double>;
using Dims = std::vector<int32_t>;

Numbers Count(size_t size) {
  Numbers numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

class KnownFaultTest : public testing::Test, public PaddleProgram {
 protected:
  // The elements of all the outputs, in order.
  Numbers Results(std::string_view mesh, std::string_view pins,
                  const std::vector<std::string>& outputs = {"out"}) {
    const std::vector<Tensor> results =
        PaddleProgram::Run(Plan(mesh, pins, outputs).value()).value();
    Numbers numbers;
    for (const Tensor& result : results) {
      std::ranges::copy(result.ToDoubles(), std::back_inserter(numbers));
    }
    return numbers;
  }

  static std::string InputLayout(const StepPlan& compiled, int input) {
    return LayoutToString(compiled.forward.LayoutOf(
                              compiled.module().function.inputs[input].value),
                          compiled.forward.mesh);
  }
};

void ExpectNear(const Numbers& actual, const Numbers& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_NEAR(actual[i], expected[i], 2e-6) << i;
  }
}

TEST_F(KnownFaultTest, MeanOfUnevenShardsIsNotTheMeanOfMeans) {
  Input("a", {3, 4}, Count(12));
  Unary("reduce_mean", "a", "out", {{"reduce_all", true}});
  ExpectNear(Results("2", "a=[x,_]"), {5.5});
}

TEST_F(KnownFaultTest, BiasIsAddedToAPartialSumOnce) {
  Input("a", {10}, Count(10));
  Unary("reduce_sum", "a", "sum", {{"dim", Dims{0}}});
  Unary("scale", "sum", "out", {{"scale", 1.0F}, {"bias", 10.0F}});
  EXPECT_EQ(Results("2", "a=[x]"), Numbers{55});
}

TEST_F(KnownFaultTest, ClipInPlaceSeesTheWholeSum) {
  Input("a", {12}, Numbers(12, 12));
  Unary("reduce_sum", "a", "out", {{"dim", Dims{0}}});
  Unary("clip", "out", "out", {{"min", -1000.0F}, {"max", 2.0F}});
  EXPECT_EQ(Results("2", "a=[x]"), Numbers{2});
}

TEST_F(KnownFaultTest, MaxOfAPartialSumReducesFirst) {
  Input("parts", {2, 2}, {3, 0, 0, 3});
  Unary("reduce_sum", "parts", "sum", {{"dim", Dims{0}}});
  Unary("reduce_max", "sum", "out", {{"dim", Dims{0}}});
  EXPECT_EQ(Results("2", "parts=[x,_];sum=[_]+x"), Numbers{3});
}

TEST_F(KnownFaultTest, PartialSumTimesInfinityIsNotNan) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Input("parts", {2, 1}, {3, 0});
  Input("factor", {1}, {kInfinity});
  Unary("reduce_sum", "parts", "sum", {{"dim", Dims{0}}});
  Op("elementwise_mul", {{"X", {"sum"}}, {"Y", {"factor"}}},
     {{"Out", {"out"}}});
  EXPECT_EQ(Results("2", "parts=[x,_]"), Numbers{kInfinity});
}

TEST_F(KnownFaultTest, OpsThatDifferOnlyInAnAttributeStayApart) {
  Input("a", {3, 4}, Count(12));
  Unary("reduce_mean", "a", "mean", {{"reduce_all", true}});
  Unary("scale", "mean", "one", {{"scale", 1.0F}});
  Unary("scale", "mean", "two", {{"scale", 2.0F}});
  Unary("scale", "mean", "three", {{"scale", 3.0F}});
  ExpectNear(Results("2", "a=[x,_]", {"one", "two", "three"}), {5.5, 11, 16.5});
}

TEST_F(KnownFaultTest, GatheringUnevenShardsLeavesNoPadding) {
  Input("a", {5, 10}, Count(50));
  Unary("relu", "a", "split");
  Unary("abs", "split", "out");
  EXPECT_EQ(Results("4", "a=[x,_];split=[x,_];out=[_,_]"), Count(50));
  EXPECT_EQ(Results("4", "a=[_,x];split=[_,x];out=[_,_]"), Count(50));
}

TEST_F(KnownFaultTest, PartialSumScattersToUnevenColumns) {
  Input("parts", {2, 4, 5}, Count(40));
  Unary("reduce_sum", "parts", "sum", {{"dim", Dims{0}}});
  Unary("abs", "sum", "out");
  Numbers expected = Count(20);
  for (double& value : expected) value += value + 20;
  constexpr std::string_view kPins = "parts=[x,_,_];sum=[_,_]+x;out=[_,x]";
  EXPECT_EQ(Results("2", kPins), expected);

  const StepPlan compiled = Plan("2", kPins, {"out"}).value();
  for (const auto& [rank, columns] : {std::pair(0, 3), std::pair(1, 2)}) {
    ASSERT_OK_AND_ASSIGN(
        const RankProgram program,
        Partition(compiled.module().function, compiled.forward, rank));
    EXPECT_EQ(program.function.TypeOf(program.function.outputs[0].value).shape,
              (Shape{4, columns}));
    ASSERT_EQ(program.steps.size(), 1);
    EXPECT_EQ(program.steps[0].kind, StepKind::kReduceScatter);
  }
}

TEST_F(KnownFaultTest, BroadcastDimensionStaysWholeInBothDirections) {
  Input("a", {32, 1, 64}, Numbers(size_t{32} * 64, 1));
  Input("b", {32, 16, 64}, Numbers(size_t{32} * 16 * 64, 2));
  Op("elementwise_add", {{"X", {"a"}}, {"Y", {"b"}}}, {{"Out", {"out"}}});
  for (const char* pins : {"b=[_,x,_]", "out=[_,x,_]"}) {
    const StepPlan compiled = Plan("2", pins, {"out"}).value();
    EXPECT_EQ(InputLayout(compiled, 0), "[_,_,_]");
    EXPECT_EQ(InputLayout(compiled, 1), "[_,x,_]");
    EXPECT_EQ(Results("2", pins), Numbers(size_t{32} * 16 * 64, 3));
  }
}

TEST_F(KnownFaultTest, NegativeAxesMeanTheLastWhenFused) {
  Input("a", {2, 2}, {0, 0, 0, 1.0986123});  // The last is log 3.
  Unary("relu", "a", "b");
  Unary("softmax", "b", "soft", {{"axis", -1}});
  Unary("square", "soft", "squares");
  Unary("reduce_sum", "squares", "sums", {{"dim", Dims{-1}}});
  for (const char* pins : {"a=[x,_]", "a=[_,x]", "squares=[_,x]"}) {
    ExpectNear(Results("2", pins, {"soft", "sums"}),
               {0.5, 0.5, 0.25, 0.75, 0.5, 0.625});
  }
}

TEST_F(KnownFaultTest, NoDeviceHoldsTheWholeTensorOnTheWay) {
  Input("a", {16, 16, 16}, Count(4096));
  Unary("relu", "a", "out");
  constexpr std::string_view kPins = "a=[y,_,x];out=[_,x*y,_]";
  EXPECT_EQ(Results("4x2", kPins), Count(4096));
  const StepPlan compiled = Plan("4x2", kPins, {"out"}).value();
  ASSERT_OK_AND_ASSIGN(
      const RankProgram program,
      Partition(compiled.module().function, compiled.forward, 0));
  EXPECT_EQ(PeakBytesPerDevice(program.steps, DataType::kFloat32),
            4096 / 8 * 4);
}

TEST_F(KnownFaultTest, DropoutDrawsTheOneDeviceMask) {
  Input("a", {7, 30}, Numbers(210, 1));
  Op("dropout", {{"X", {"a"}}}, {{"Out", {"out"}}},
     {{"dropout_prob", 0.5F},
      {"is_test", false},
      {"fix_seed", true},
      {"seed", 7}});
  const Numbers mask = Results("1", "");
  // 210 fair draws: this is more than four standard deviations wide.
  EXPECT_NEAR(std::reduce(mask.begin(), mask.end()), 105, 30);
  EXPECT_EQ(Results("2", "a=[x,_]"), mask);
  EXPECT_EQ(Results("4", "a=[_,x]"), mask);
}

TEST_F(KnownFaultTest, BatchStatisticsCoverAllShards) {
  Input("a", {3, 1}, {0, 0, 3});
  Input("one", {1}, {1});
  Input("zero", {1}, {0});
  Op("batch_norm",
     {{"X", {"a"}},
      {"Scale", {"one"}},
      {"Bias", {"zero"}},
      {"Mean", {"zero"}},
      {"Variance", {"one"}}},
     {{"Y", {"out"}}}, {{"is_test", false}, {"epsilon", 2.0F}});
  // The mean is 1 and the variance 2, so this is (a - 1) / sqrt(2 + 2).
  ExpectNear(Results("2", "a=[x,_]"), {-0.5, -0.5, 1});
}

}  // namespace
}  // namespace regatta
