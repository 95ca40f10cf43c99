#include "ops/passes/builder.h"

#include <memory>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/passes/verify.h"

namespace regatta::ops {
namespace {

using ir::ValueId;

class BuilderTest : public testing::Test {
 protected:
  BuilderTest() {
    function.inputs.push_back({"x", x});
    builder.SetOrigin(std::make_shared<ir::Origin>("linear", "fc.tmp_0"));
  }

  ir::Function function;
  Builder builder{function};
  ValueId x = function.AddValue({DataType::kFloat32, {2, 3}});
};

TEST_F(BuilderTest, InfersTypesAndTagsOps) {
  const TensorType& type = builder.TypeOf(x);
  const ValueId y = builder.Emit("matmul", {x, x}, {{"transpose_b", true}});
  const ir::ValueIds top =
      builder.EmitMany("top_k", {y}, {{"axis", 1}, {"k", 1}}, 2);
  for (int i = 0; i < 1000; ++i) builder.ScalarLike(x, i);
  ASSERT_OK(builder.status());
  EXPECT_OK(Verify(function));
  EXPECT_EQ(builder.TypeOf(top[1]).ToString(), "int64[2x1]");
  EXPECT_EQ(builder.Dim(top[1], -2), 2);
  EXPECT_EQ(type.ToString(), "float32[2x3]");
  EXPECT_EQ(ir::DescribeOp(function.ops[0]), "linear 'fc.tmp_0'");
}

TEST_F(BuilderTest, FoldsConstantsOnly) {
  const ValueId sizes = builder.Emit(
      "mul",
      {builder.IntVector({2, 3}), builder.IntScalar(DataType::kInt64, 5)});
  ASSERT_NE(builder.ConstantValue(sizes), nullptr);
  EXPECT_EQ(builder.ConstantValue(sizes)->ToInts(),
            std::vector<int64_t>({10, 15}));

  const ValueId weight = function.AddValue({DataType::kFloat32, {3}});
  function.parameters.push_back({"w", weight});
  EXPECT_FALSE(builder.IsKnown(builder.Emit("neg", {weight})));
  EXPECT_FALSE(builder.IsKnown(
      builder.Emit("random_uniform", {sizes},
                   {{"seed", 1}, {"dtype", DataType::kFloat32}})));
  EXPECT_OK(builder.status());
}

TEST_F(BuilderTest, DropsIdentities) {
  EXPECT_EQ(builder.Emit("reshape", {x}, {{"shape", Ints{2, 3}}}), x);
  EXPECT_EQ(builder.Emit("broadcast", {x}, {{"shape", Ints{2, 3}}}), x);
  EXPECT_EQ(builder.Emit("transpose", {x}, {{"perm", Ints{0, 1}}}), x);
  EXPECT_EQ(builder.Emit("cast", {x}, {{"dtype", DataType::kFloat32}}), x);
  EXPECT_EQ(builder.Emit("slice", {x},
                         {{"starts", Ints{0, 0}},
                          {"sizes", Ints{2, 3}},
                          {"steps", Ints{1, 1}}}),
            x);
  EXPECT_TRUE(function.ops.empty());

  const ValueId square = function.AddValue({DataType::kFloat32, {3, 3}});
  EXPECT_NE(builder.Emit("transpose", {square}, {{"perm", Ints{1, 0}}}),
            square);
}

TEST_F(BuilderTest, ComputesLargeConstantsOnDemand) {
  const ValueId twos = builder.Full({DataType::kInt64, {300, 300}}, 2);
  const ValueId sum =
      builder.Emit("reduce_sum", {builder.Emit("add", {twos, twos})},
                   {{"axes", Ints{0, 1}}});
  EXPECT_EQ(builder.ConstantValue(twos), nullptr);
  EXPECT_TRUE(builder.IsKnown(sum));
  EXPECT_EQ(builder.DemandConstant(sum, "the size").ToInts(),
            std::vector<int64_t>{360000});
  ASSERT_OK(builder.status());

  builder.DemandConstant(builder.Full({DataType::kBool, {1 << 30}}, 1),
                         "the mask");
  EXPECT_TRUE(FailsWith(builder.status(), "the mask: computing it takes more"));
}

TEST_F(BuilderTest, ConstantsTakeBoundedMemory) {
  const Tensor large = Tensor::Full({DataType::kBool, {1 << 24}}, 1);
  const ValueId table = builder.Constant(large);
  const ValueId halved =
      builder.Emit("reshape", {table}, {{"shape", Ints{2, 1 << 23}}});
  EXPECT_EQ(builder.ConstantValue(halved), nullptr);
  EXPECT_TRUE(builder.IsKnown(halved));
  builder.Constant(large);
  EXPECT_NE(
      builder.ConstantValue(builder.Emit("neg", {builder.IntVector({1})})),
      nullptr);
  ASSERT_OK(builder.status());
  builder.Constant(large);
  EXPECT_TRUE(
      FailsWith(builder.status(), "constants have more than the limit"));
}

TEST_F(BuilderTest, DataIsNoConstant) {
  EXPECT_EQ(builder.DemandConstant(x, "the shape").num_elements(), 0);
  EXPECT_TRUE(FailsWith(builder.status(), "'fc.tmp_0': the shape must follow"));
}

TEST_F(BuilderTest, KeepsTheFirstErrorAndCarriesOn) {
  const ValueId bad = builder.Emit("matmul", {x, x});
  builder.SetOrigin(nullptr);
  const ir::ValueIds more = builder.EmitMany("nonsense", {bad, 99}, {}, 3);
  EXPECT_EQ(builder.Dim(more[2], 5), 1);
  EXPECT_EQ(builder.RankOf(ir::kNoValue), 0);
  EXPECT_EQ(builder.ConstantValue(builder.ScalarLike(bad, 1)), nullptr);
  EXPECT_TRUE(function.ops.empty());
  EXPECT_TRUE(
      FailsWith(builder.status(),
                "linear 'fc.tmp_0': matmul: cannot multiply 2x3 by 2x3"));
}

TEST_F(BuilderTest, NamesMisuse) {
  const auto status = [&](const char* type, ValueId operand, int count) {
    Builder fresh(function);
    fresh.EmitMany(type, {operand}, {}, count);
    return fresh.status();
  };
  EXPECT_TRUE(FailsWith(status("nonsense", x, 1), "no op 'nonsense'"));
  EXPECT_TRUE(FailsWith(status("neg", ir::kNoValue, 1), "operand is missing"));
  EXPECT_TRUE(FailsWith(status("neg", x, 2), "fewer than 2 results"));
}

TEST_F(BuilderTest, ReportsAFailedFold) {
  builder.Emit("mod", {builder.IntVector({1}), builder.IntVector({0})});
  EXPECT_TRUE(FailsWith(builder.status(), "mod: integer division by zero"));
}

}  // namespace
}  // namespace regatta::ops
