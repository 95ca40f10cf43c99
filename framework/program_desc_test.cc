#include "framework/program_desc.h"

#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "framework/program_limits.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_attributes.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Names = std::vector<std::string>;
using Longs = std::vector<int64_t>;

TEST(AttributeTest, TypesHavePaddlesNumbers) {
  const std::vector<Attribute> attributes = AttributeOfEachType();
  ASSERT_EQ(attributes.size(), 18);
  for (size_t i = 0; i < attributes.size(); ++i) {
    EXPECT_EQ(static_cast<size_t>(attributes[i].type()), i);
  }
  EXPECT_EQ(AttrTypeName(AttrType::kFloat64s), "FLOAT64S");
}

TEST(AttributeTest, ConvertsNumbersThatKeepTheirValue) {
  EXPECT_EQ(Attribute(3).As<int64_t>().value(), 3);
  EXPECT_EQ(Attribute(2.0F).As<int64_t>().value(), 2);
  EXPECT_EQ(Attribute(Scalar(int64_t{4})).As<double>().value(), 4.0);
  EXPECT_TRUE(Attribute(1).As<bool>().value());
  EXPECT_TRUE(std::isnan(Attribute(std::nanf("")).As<double>().value()));
  EXPECT_EQ(Attribute(std::vector<int32_t>{1, -1}).As<Longs>().value(),
            (Longs{1, -1}));
  EXPECT_EQ(Attribute(std::vector<int32_t>{}).As<Names>().value(), Names{});
  EXPECT_EQ(Attribute(3).As<DataType>().value(), DataType::kInt64);
  EXPECT_EQ(Attribute("bfloat16").As<DataType>().value(), DataType::kBFloat16);
}

TEST(AttributeTest, RefusesWhatWouldChange) {
  for (const double number : {2.5, 0x1p63, std::nan(""), HUGE_VAL}) {
    EXPECT_TRUE(FailsWith(Attribute(number).As<int64_t>(), "no integer"));
  }
  EXPECT_FALSE(
      Attribute(std::numeric_limits<int64_t>::max()).As<double>().ok());
  EXPECT_FALSE(Attribute(2).As<bool>().ok());
  EXPECT_FALSE(Attribute("1").As<int64_t>().ok());
  EXPECT_FALSE(Attribute(1).As<Longs>().ok());
  EXPECT_TRUE(FailsWith(Attribute(32).As<DataType>(), "float8_e4m3fn"));
  EXPECT_TRUE(FailsWith(Attribute(VarRef{"v"}).As<double>(), "run time"));
  EXPECT_TRUE(FailsWith(Attribute(OpaqueValue{"odd"}).As<bool>(), "odd"));
}

TEST(OpDescTest, HoldsSlotsAndAttributesInOrder) {
  OpDesc op("concat");
  op.SetInput("X", {"stale"});
  op.SetInput("Axis", {"c"});
  op.SetInput("X", {"a", "b"});
  op.SetOutput("Out", {"d"});
  EXPECT_EQ(op.InputArgumentNames(), (Names{"a", "b", "c"}));
  EXPECT_EQ(op.Output("Out"), Names{"d"});
  EXPECT_TRUE(op.Input("Missing").empty());

  op.SetAttr("axis", "first");
  EXPECT_TRUE(FailsWith(op.Attr<int64_t>("axis", 5), "'axis' of concat"));
  op.SetAttr("axis", 1);
  EXPECT_EQ(op.Attr<int64_t>("axis", 5).value(), 1);
  op.RemoveAttr("axis");
  EXPECT_EQ(op.Attr<int64_t>("axis", 5).value(), 5);
  EXPECT_TRUE(FailsWith(op.Attr<int64_t>("axis"), "missing"));
}

TEST(VarDescTest, GivesItsTensorTypeOrSaysWhyNot) {
  VarDesc var("x");
  var.set_dtype(DataType::kInt32);
  var.set_shape({-768, 3});
  EXPECT_EQ(var.tensor_type().value(), (TensorType{DataType::kInt32, {-1, 3}}));
  var.set_shape({int64_t{1} << 40, int64_t{1} << 40});
  EXPECT_TRUE(FailsWith(var.tensor_type(), "limit"));
  var.set_type(VarType::kStepScopes);
  EXPECT_TRUE(FailsWith(var.tensor_type(), "var 'x': its type is STEP_SCOPES"));
}

TEST(ProgramDescTest, StartsWithOneBlockAndAppendsMore) {
  ProgramDesc program;
  ASSERT_EQ(program.num_blocks(), 1);
  EXPECT_EQ(program.block(0).parent_index(), kNoBlock);
  const BlockDesc* child = program.AppendBlock(program.block(0));
  const BlockDesc* grandchild = program.AppendBlock(*child);
  EXPECT_EQ(grandchild->index(), 2);
  EXPECT_EQ(grandchild->parent(), child);
  EXPECT_EQ(grandchild->forward_block_index(), kNoBlock);
  EXPECT_OK(program.Validate());
}

TEST(BlockDescTest, CreatesVarsOnFirstUseAndFindsOuterOnes) {
  ProgramDesc program;
  BlockDesc& outer = *program.mutable_block(0);
  BlockDesc& body = *program.AppendBlock(outer);
  BlockDesc& gradient = *program.AppendBlock(outer);
  gradient.set_forward_block_index(body.index());
  const VarDesc* x = outer.Var("x");
  for (int i = 0; i < 1000; ++i) outer.Var(std::to_string(i));
  EXPECT_EQ(outer.Var("x"), x);
  EXPECT_EQ(body.FindVar("x"), nullptr);
  EXPECT_EQ(body.FindVarRecursive("x"), x);
  const VarDesc* step = body.Var("step");
  EXPECT_EQ(gradient.FindVarRecursive("step"), step);
  EXPECT_EQ(outer.FindVarRecursive("step"), nullptr);
  body.set_parent_index(body.index());
  EXPECT_EQ(body.FindVarRecursive("x"), nullptr);
}

TEST(ProgramDescTest, CopiesAndMovesKeepOwnersRight) {
  ProgramDesc program;
  program.AppendBlock(program.block(0))->AppendOp(OpDesc("relu"));
  ProgramDesc copy = program;
  *copy.mutable_block(1)->mutable_op(0) = program.block(1).ops()[0];
  copy.mutable_block(1)->mutable_op(0)->set_type("tanh");
  EXPECT_EQ(program.block(1).ops()[0].type(), "relu");
  const ProgramDesc moved = std::move(copy);
  EXPECT_EQ(moved.block(1).ops()[0].block(), &moved.block(1));
  EXPECT_EQ(moved.block(1).parent(), &moved.block(0));
  EXPECT_EQ(moved.CountOps(), 1);
}

TEST(ProgramDescTest, ValidateRefusesWhatIsNoTree) {
  const auto validate = [](int parent, std::vector<BlockRef> runs) {
    ProgramDesc program;
    program.AppendBlock(program.block(0))->set_parent_index(parent);
    program.mutable_block(0)->AppendOp()->SetAttr("blocks", std::move(runs));
    return program.Validate();
  };
  EXPECT_OK(validate(0, {{1}}));
  EXPECT_TRUE(FailsWith(validate(1, {}), "block 1: it is its own parent"));
  EXPECT_TRUE(FailsWith(validate(7, {}), "not an earlier block"));
  EXPECT_TRUE(FailsWith(validate(0, {{2}}), "does not exist"));
  EXPECT_TRUE(FailsWith(validate(0, {{-1}}), "does not exist"));
  EXPECT_TRUE(FailsWith(validate(0, {{0}}), "not a later block"));
  EXPECT_TRUE(FailsWith(validate(0, {{1}, {1}}), "another op"));
}

TEST(ProgramDescTest, ValidateLimitsNesting) {
  ProgramDesc program;
  for (int i = 0; i < kMaxBlockDepth; ++i)
    program.AppendBlock(program.block(i));
  EXPECT_OK(program.Validate());
  program.AppendBlock(program.block(kMaxBlockDepth));
  EXPECT_TRUE(FailsWith(program.Validate(), "nested deeper"));
}

}  // namespace
}  // namespace regatta
