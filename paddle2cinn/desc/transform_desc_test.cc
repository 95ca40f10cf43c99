#include "paddle2cinn/desc/transform_desc.h"

#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "framework/testing/test_attributes.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

TEST(TransformDescTest, VarGoesBothWays) {
  VarDesc var("table");
  var.set_type(VarType::kSelectedRows);
  var.set_persistable(true);
  var.set_dtype(DataType::kInt16);
  var.set_shape({-1, 4});
  var.set_lod_level(2);
  var.set_trainable(false);

  cinn::VarDesc plain;
  plain.stop_gradient = true;
  ASSERT_OK(TransformVarDescToCinn(var, plain));
  EXPECT_EQ(plain, (cinn::VarDesc{"table",
                                  cinn::VarType::kSelectedRows,
                                  true,
                                  cinn::ElementType::kInt16,
                                  {-1, 4},
                                  2,
                                  std::nullopt,
                                  false,
                                  {}}));

  VarDesc back("old");
  back.set_stop_gradient(true);
  ASSERT_OK(TransformVarDescFromCinn(plain, back));
  EXPECT_EQ(back.name(), "table");
  EXPECT_EQ(back.type(), VarType::kSelectedRows);
  EXPECT_TRUE(back.persistable());
  EXPECT_EQ(back.dtype(), PaddleDataType::kInt16);
  EXPECT_EQ(back.shape(), var.shape());
  EXPECT_EQ(back.lod_level(), 2);
  EXPECT_EQ(back.trainable(), false);
  EXPECT_EQ(back.stop_gradient(), std::nullopt);
}

TEST(TransformDescTest, EveryPlainTypeSurvives) {
  constexpr int kVarTypes = static_cast<int>(cinn::VarType::kTuple) + 1;
  for (int i = 0; i <= static_cast<int>(cinn::ElementType::kComplex128); ++i) {
    cinn::VarDesc plain;
    plain.type = static_cast<cinn::VarType>(i % kVarTypes);
    plain.dtype = static_cast<cinn::ElementType>(i);
    plain.elements.resize(i % 3);
    VarDesc var("");
    cinn::VarDesc back;
    ASSERT_OK(TransformVarDescFromCinn(plain, var));
    ASSERT_OK(TransformVarDescToCinn(var, back));
    EXPECT_EQ(back, plain) << i;
  }
}

TEST(TransformDescTest, OpKeepsSlotsAndEveryAttributeType) {
  OpDesc op("mix");
  op.SetInput("X", {"a", "b"});
  op.SetInput("Bias", {});
  op.SetOutput("Out", {"c"});
  for (const Attribute& value : AttributeOfEachType()) {
    op.SetAttr(AttrTypeName(value.type()), value);
  }
  cinn::OpDesc plain;
  plain.inputs.push_back({"Stale", {}});
  ASSERT_OK(TransformOpDescToCinn(op, plain));
  EXPECT_EQ(plain.type, "mix");
  EXPECT_EQ(plain.inputs,
            (std::vector<cinn::OpDesc::Slot>{{"X", {"a", "b"}}, {"Bias", {}}}));
  ASSERT_EQ(plain.attrs.size(), 18);
  for (size_t i = 0; i < plain.attrs.size(); ++i) {
    EXPECT_EQ(plain.attrs[i].value.index(), i);
  }
  EXPECT_EQ(std::get<int32_t>(plain.attrs[0].value), -7);

  OpDesc back("old");
  back.SetAttr("stale", 1);
  ASSERT_OK(TransformOpDescFromCinn(plain, back));
  EXPECT_EQ(back.type(), "mix");
  EXPECT_EQ(back.inputs(), op.inputs());
  EXPECT_EQ(back.outputs(), op.outputs());
  EXPECT_EQ(back.attrs(), op.attrs());
}

TEST(TransformDescTest, BlockKeepsAnyIndices) {
  BlockDesc block;
  block.set_index(42);
  block.set_parent_index(4);
  block.set_forward_block_index(32);
  block.set_arguments({"x"});
  block.Var("x");
  block.AppendOp(OpDesc("relu"));
  cinn::BlockDesc plain;
  ASSERT_OK(TransformBlockDescToCinn(block, plain));
  EXPECT_EQ(plain.index, 42);
  EXPECT_EQ(plain.parent_index, 4);
  EXPECT_EQ(plain.forward_block_index, 32);
  EXPECT_EQ(plain.arguments, block.arguments());
  EXPECT_EQ(plain.vars.at(0).name, "x");
  EXPECT_EQ(plain.ops.at(0).type, "relu");

  ProgramDesc program;
  BlockDesc& target = *program.mutable_block(0);
  target.Var("stale");
  target.AppendOp(OpDesc("stale"));
  ASSERT_OK(TransformBlockDescFromCinn(plain, target));
  EXPECT_EQ(target.FindVarRecursive("stale"), nullptr);
  EXPECT_EQ(target.ops().at(0).block(), &target);
  cinn::BlockDesc again;
  ASSERT_OK(TransformBlockDescToCinn(target, again));
  EXPECT_EQ(again, plain);
}

TEST(TransformDescTest, ProgramKeepsVersionAndBlocks) {
  ProgramDesc program;
  program.set_version(2006000);
  program.AppendBlock(program.block(0))->Var("inner");
  cinn::ProgramDesc plain;
  plain.blocks.resize(5);
  ASSERT_OK(TransformProgramDescToCinn(program, plain));
  EXPECT_EQ(plain.version, 2006000);
  EXPECT_EQ(plain.blocks.size(), 2);

  ProgramDesc back;
  for (int i = 0; i < 3; ++i) back.AppendBlock(back.block(0));
  ASSERT_OK(TransformProgramDescFromCinn(plain, back));
  EXPECT_EQ(back.version(), 2006000);
  ASSERT_EQ(back.num_blocks(), 2);
  EXPECT_NE(back.block(1).FindVar("inner"), nullptr);
  EXPECT_EQ(back.block(1).parent(), &back.block(0));
  EXPECT_TRUE(FailsWith(TransformProgramDescFromCinn({}, back), "one block"));
}

TEST(TransformDescTest, NamesATypeWithNoCounterpartAndLeavesTheTarget) {
  ProgramDesc program;
  cinn::ProgramDesc plain;
  plain.version = 9;
  VarDesc& var = *program.mutable_block(0)->Var("words");
  var.set_type(VarType::kVocab);
  EXPECT_TRUE(FailsWith(TransformProgramDescToCinn(program, plain),
                        "'words' has type VOCAB"));
  var.set_type(VarType::kLodTensor);
  var.set_dtype(PaddleDataType::kFloat8E5m2);
  EXPECT_TRUE(
      FailsWith(TransformProgramDescToCinn(program, plain), "float8_e5m2"));
  var.set_dtype(DataType::kBool);
  program.mutable_block(0)->AppendOp()->SetAttr("p", OpaqueValue{"a_pointer"});
  EXPECT_TRUE(
      FailsWith(TransformProgramDescToCinn(program, plain), "a_pointer"));
  EXPECT_EQ(plain.version, 9);
}

TEST(TransformDescTest, RefusesNamesThatWouldCollapse) {
  cinn::BlockDesc plain;
  plain.vars.resize(2);
  BlockDesc block;
  EXPECT_TRUE(FailsWith(TransformBlockDescFromCinn(plain, block), "twice"));
  plain.vars.clear();
  plain.ops.emplace_back().attrs.resize(2);
  EXPECT_TRUE(FailsWith(TransformBlockDescFromCinn(plain, block), "one name"));
}

}  // namespace
}  // namespace regatta
