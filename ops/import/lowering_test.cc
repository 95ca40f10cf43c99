// What tests/conformance/ops cannot compare with Paddle: random ops, ops that
// Paddle 3 no longer runs on a CPU, and errors.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/import/testing/test_model.h"

namespace regatta::ops {
namespace {

using Doubles = std::vector<double>;
using List = std::vector<int32_t>;
using Text = std::string;

class LoweringTest : public testing::Test {
 protected:
  Doubles Values(const std::string& var) {
    const absl::StatusOr<Tensor> result = test_.Run(var);
    EXPECT_OK(result.status());
    return result.ok() ? result->ToDoubles() : Doubles();
  }

  void ExpectNear(const std::string& var, const Doubles& expected) {
    const Doubles actual = Values(var);
    ASSERT_EQ(actual.size(), expected.size()) << var;
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_NEAR(actual[i], expected[i], 1e-5) << var << " at " << i;
    }
  }

  // Within five standard errors.
  void ExpectMoments(const std::string& var, double mean, double variance) {
    const Doubles draws = Values(var);
    const auto count = static_cast<double>(draws.size());
    double spread = 0;
    for (const double draw : draws) spread += (draw - mean) * (draw - mean);
    EXPECT_NEAR(absl::c_accumulate(draws, 0.0) / count, mean,
                5 * std::sqrt(variance / count))
        << var;
    EXPECT_NEAR(spread / count, variance, 5 * variance * std::sqrt(2 / count))
        << var;
  }

  TestModel test_;
};

TEST_F(LoweringTest, DropoutInTrainingDrawsAMaskForEachOp) {
  test_.Input("x", {100, 100}, Doubles(10'000, 3));
  for (const char* out : {"a", "b"}) {
    test_.Op("dropout", {{"X", {"x"}}}, {{"Out", {out}}},
             {{"dropout_prob", 0.25F},
              {"dropout_implementation", Text("upscale_in_train")}});
  }
  test_.Op("dropout", {{"X", {"x"}}}, {{"Out", {"c"}}, {"Mask", {"mask"}}});
  test_.Op("dropout", {{"X", {"x"}}}, {{"Out", {"none"}}},
           {{"dropout_prob", 1.0F},
            {"dropout_implementation", Text("upscale_in_train")}});
  EXPECT_TRUE(
      absl::c_all_of(Values("a"), [](double a) { return a == 0 || a == 4; }));
  ExpectMoments("a", 3, 3);
  EXPECT_EQ(Values("a"), Values("a"));
  EXPECT_NE(Values("a"), Values("b"));
  ExpectMoments("c", 1.5, 2.25);
  Doubles kept = Values("mask");
  for (double& element : kept) element *= 3;
  EXPECT_EQ(Values("c"), kept);
  EXPECT_EQ(Values("none"), Doubles(10'000, 0));
}

TEST_F(LoweringTest, RandomOpsHaveTheirDistributions) {
  const List shape = {100, 100};
  test_.Input("chance", {100, 100}, Doubles(10'000, 0.3));
  test_.Op("uniform_random", {}, {{"Out", {"uniform"}}},
           {{"shape", shape}, {"min", 2.0F}, {"max", 8.0F}});
  test_.Op("gaussian_random", {}, {{"Out", {"normal"}}},
           {{"shape", shape}, {"mean", 1.0F}, {"std", 2.0F}});
  test_.Op("randint", {}, {{"Out", {"die"}}},
           {{"shape", shape}, {"low", 1}, {"high", 7}});
  test_.Op("bernoulli", {{"X", {"chance"}}}, {{"Out", {"coin"}}});
  ExpectMoments("uniform", 5, 3);
  ExpectMoments("normal", 1, 4);
  ExpectMoments("die", 3.5, 35.0 / 12);
  ExpectMoments("coin", 0.3, 0.21);
}

TEST_F(LoweringTest, BatchNormInTrainingUpdatesItsStatistics) {
  test_.Input("x", {2, 1}, {1, 5});
  test_.Input("mean", {1}, {1});
  test_.Input("variance", {1}, {2});
  test_.Op("batch_norm",
           {{"X", {"x"}}, {"Mean", {"mean"}}, {"Variance", {"variance"}}},
           {{"Y", {"y"}}, {"MeanOut", {"mean"}}, {"VarianceOut", {"variance"}}},
           {{"momentum", 0.75F}, {"epsilon", 0.0F}});
  ExpectNear("y", {-1, 1});
  ExpectNear("mean", {1.5});
  ExpectNear("variance", {2.5});
}

TEST_F(LoweringTest, ConvolutionHonoursWhatWasFusedIntoIt) {
  test_.Input("x", {1, 1, 1, 2}, {1, -4});
  test_.Input("w", {1, 1, 1, 1}, {2});
  test_.Input("b", {1}, {3});
  OpDesc& conv = test_.Op(
      "conv2d",
      {{"Input", {"x"}},
       {"Filter", {"w"}},
       {"Bias", {"b"}},
       {"ResidualData", {"x"}}},
      {{"Output", {"y"}}},
      {{"fuse_activation", Text("relu")}, {"fuse_residual_connection", true}});
  ExpectNear("y", {6, 0});
  conv.SetAttr("fuse_activation", Text("mish"));
  EXPECT_TRUE(
      FailsWith(test_.Run("y"),
                "attribute 'fuse_activation' = \"mish\" is not supported"));
}

TEST_F(LoweringTest, PaddleOneOps) {
  test_.Input("x", {1, 1, 1, 3}, {1, 2, 3});
  test_.Input("label", {2, 1}, {2, 0}, DataType::kInt64);
  test_.Op("pad2d", {{"X", {"x"}}}, {{"Out", {"padded"}}},
           {{"paddings", List{0, 0, 2, 1}}, {"mode", Text("reflect")}});
  test_.Op("one_hot", {{"X", {"label"}}}, {{"Out", {"hot"}}}, {{"depth", 3}});
  test_.Op("fill_zeros_like", {{"X", {"x"}}}, {{"Out", {"zeros"}}});
  test_.Op("assign_value", {}, {{"Out", {"values"}}},
           {{"shape", List{2}},
            {"dtype", 2},
            {"fp32_values", std::vector<float>{}},
            {"int32_values", List{4, 5}}});
  test_.Op("hard_swish", {{"X", {"x"}}}, {{"Out", {"swish"}}},
           {{"offset", 1.0F}, {"threshold", 3.0F}, {"scale", 2.0F}});
  ExpectNear("padded", {3, 2, 1, 2, 3, 2});
  ASSERT_OK_AND_ASSIGN(const Tensor hot, test_.Run("hot"));
  EXPECT_EQ(hot, Tensor::FromDoubles({DataType::kFloat32, {2, 3}},
                                     {0, 0, 1, 1, 0, 0}));
  ExpectNear("zeros", {0, 0, 0});
  ExpectNear("values", {4, 5});
  ExpectNear("swish", {1, 3, 4.5});
}

TEST_F(LoweringTest, RmsNorm) {
  test_.Input("x", {1, 2}, {1, 7});
  test_.Input("w", {2}, {10, 5});
  test_.Op("pd_op.rms_norm", {{"operands", {"x", "w"}}}, {{"results", {"y"}}},
           {{"normalized_shape", List{2}}, {"epsilon", 0.0F}});
  ExpectNear("y", {2, 7});
}

TEST_F(LoweringTest, LargeIntegersKeepEveryDigit) {
  test_.Op("fill_constant", {}, {{"Out", {"y"}}},
           {{"dtype", 3},
            {"value", 9.007199e15F},
            {"str_value", Text("9007199254740993")}});
  ASSERT_OK_AND_ASSIGN(const Tensor y, test_.Run("y"));
  EXPECT_EQ(y.ToInts(), std::vector<int64_t>{9'007'199'254'740'993});
}

TEST_F(LoweringTest, AnIndexOutOfRangeFailsTheRun) {
  test_.Input("x", {2, 3}, {1, 2, 3, 4, 5, 6});
  test_.Input("index", {1, 2}, {0, 4}, DataType::kInt64);
  test_.Op("gather_nd", {{"X", {"x"}}, {"Index", {"index"}}},
           {{"Out", {"picked"}}});
  test_.Op("one_hot_v2", {{"X", {"index"}}}, {{"Out", {"hot"}}},
           {{"depth", 3}});
  for (const char* var : {"picked", "hot"}) {
    EXPECT_OK(test_.Import({var}).status());
    EXPECT_TRUE(FailsWith(test_.Run(var), "index 4")) << var;
  }
}

TEST(LoweringErrorTest, BadAttributesAreNamed) {
  struct Case {
    std::string type;
    std::vector<OpDesc::NamedAttribute> attrs;
    std::string message;
  };
  for (const Case& bad : std::vector<Case>{
           {"reshape2",
            {{"shape", List{-1, -1}}},
            "cannot reshape 1x1x2x2 to [-1, -1]"},
           {"reshape2", {{"shape", List{3, -1}}}, "cannot reshape"},
           {"softmax",
            {{"axis", 4}},
            "'axis' is 4, but there are 4 dimensions"},
           {"softmax", {{"axis", Text("last")}}, "attribute 'axis'"},
           {"split", {{"num", 3}, {"axis", 2}}, "cannot split a size of 2"},
           {"pool2d", {{"strides", List{1, 0}}}, "'strides' is [1, 0]"},
           {"pool2d", {{"ksize", List{9, 9}}}, "window is larger"},
           {"pool2d",
            {{"pooling_type", Text("lp")}},
            "'pooling_type' = \"lp\""},
           {"pad2d",
            {{"paddings", List{2, 0, 0, 0}}, {"mode", Text("reflect")}},
            "too small"},
           {"cast", {{"out_dtype", 1}}, "'out_dtype' = int16 is not supported"},
           {"nearest_interp_v2", {{"scale", 1e30F}}, "attribute 'scale'"},
           {"elementwise_add", {}, "input 'y' is missing"},
       }) {
    TestModel test;
    test.Input("x", {1, 1, 2, 2}, {1, 2, 3, 4});
    test.Op(bad.type, {{"X", {"x"}}}, {{"Out", {"y"}}}, bad.attrs);
    EXPECT_TRUE(FailsWith(test.Import({"y"}), bad.message)) << bad.type;
  }
}

}  // namespace
}  // namespace regatta::ops
