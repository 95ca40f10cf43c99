#include "framework/program_proto.h"

#include <string>
#include <vector>

#include "framework/program_limits.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_attributes.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

// The wire format by hand, with the field numbers of Paddle's framework.proto.
std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}
std::string Int(int field, int64_t value) {
  return Varint(field << 3) + Varint(value);
}
std::string Bytes(int field, const std::string& bytes) {
  return Varint(field << 3 | 2) + Varint(bytes.size()) + bytes;
}
std::string Program(const std::string& block_contents) {
  return Bytes(1, Int(1, 0) + Int(2, -1) + block_contents);
}

// Every message has field 99, which nobody knows.
std::string ProgramFromTheFuture() {
  const std::string extra = Bytes(99, "extra");
  const std::string tensor = Int(1, 3) + Int(2, -1) + Int(2, 4) + extra;
  const std::string type =
      Int(1, 7) + Bytes(3, Bytes(1, tensor) + Int(2, 1) + extra) + extra;
  const std::string var = Bytes(1, "x") + Bytes(2, type) + Int(3, 0) +
                          Int(5, 1) + Int(6, 0) + extra;
  const std::string slot = Bytes(1, "X") + Bytes(2, "x") + extra;
  const std::string op =
      Bytes(1, slot) + Bytes(2, slot) + Bytes(3, "scale") +
      Bytes(4, Bytes(1, "axis") + Int(2, 0) + Int(3, 2) + extra) +
      Bytes(4, Bytes(1, "novel") + Int(2, 40) + extra) + Int(5, 1) + extra;
  return Program(Bytes(3, var) + Bytes(4, op) + extra) +
         Bytes(4, Int(1, 2006000) + extra) + extra;
}

TEST(ProgramProtoTest, ReadsPaddlesFields) {
  ASSERT_OK_AND_ASSIGN(const auto program,
                       ParseProgram(ProgramFromTheFuture()));
  EXPECT_EQ(program.version(), 2006000);
  const VarDesc& x = *program.block(0).FindVar("x");
  EXPECT_EQ(x.tensor_type().value(), (TensorType{DataType::kInt64, {-1, 4}}));
  EXPECT_EQ(x.lod_level(), 1);
  EXPECT_EQ(x.trainable(), true);
  EXPECT_EQ(x.stop_gradient(), false);
  const OpDesc& op = program.block(0).ops().at(0);
  EXPECT_EQ(op.Input("X"), std::vector<std::string>{"x"});
  EXPECT_EQ(op.Attr<int64_t>("axis").value(), 2);
  EXPECT_TRUE(FailsWith(op.Attr<int64_t>("novel", 0), "type 40"));
}

TEST(ProgramProtoTest, KeepsUnknownFields) {
  const std::string bytes = ProgramFromTheFuture();
  ASSERT_OK_AND_ASSIGN(const ProgramDesc program, ParseProgram(bytes));
  EXPECT_EQ(SerializeProgram(ProgramDesc(program)).value(), bytes);
}

TEST(ProgramProtoTest, EditsWinOverWhatWasRead) {
  ASSERT_OK_AND_ASSIGN(auto program, ParseProgram(ProgramFromTheFuture()));
  BlockDesc& block = *program.mutable_block(0);
  block.Var("x")->set_shape({5});
  block.Var("x")->set_trainable(false);
  block.mutable_op(0)->SetAttr("axis", 3);
  block.mutable_op(0)->RemoveAttr("novel");
  block.mutable_op(0)->SetInput("X", {"y"});
  ASSERT_OK_AND_ASSIGN(const auto back,
                       ParseProgram(SerializeProgram(program).value()));
  EXPECT_EQ(back.block(0).FindVar("x")->shape(), std::vector<int64_t>{5});
  EXPECT_EQ(back.block(0).FindVar("x")->trainable(), false);
  EXPECT_EQ(back.block(0).ops()[0].attrs(), block.ops()[0].attrs());
  EXPECT_EQ(back.block(0).ops()[0].inputs(), block.ops()[0].inputs());
}

TEST(ProgramProtoTest, WritesEveryTypeOfAttributeAndVar) {
  ProgramDesc program;
  BlockDesc& block = *program.mutable_block(0);
  for (int i = 0; i < 3; ++i) program.AppendBlock(block);
  OpDesc& op = *block.AppendOp(OpDesc("mix"));
  for (const Attribute& value : AttributeOfEachType()) {
    op.SetAttr(AttrTypeName(value.type()), value);
  }
  for (const VarType type : {VarType::kLodTensor, VarType::kSelectedRows,
                             VarType::kLodTensorArray}) {
    VarDesc& var = *block.Var(VarTypeName(type));
    var.set_type(type);
    var.set_dtype(DataType::kBool);
    var.set_shape({-1, 2});
    var.set_persistable(true);
  }
  ASSERT_OK_AND_ASSIGN(const auto back,
                       ParseProgram(SerializeProgram(program).value()));
  EXPECT_EQ(back.block(0).ops()[0].attrs(), op.attrs());
  ASSERT_EQ(back.block(0).vars().size(), 3);
  for (const VarDesc& var : back.block(0).vars()) {
    EXPECT_EQ(VarTypeName(var.type()), var.name());
    EXPECT_EQ(var.dtype(), PaddleDataType::kBool);
    EXPECT_EQ(var.shape(), (std::vector<int64_t>{-1, 2}));
    EXPECT_TRUE(var.persistable());
    EXPECT_EQ(var.trainable(), std::nullopt);
  }
}

TEST(ProgramProtoTest, WillNotDropWhatOnlyPirHolds) {
  ProgramDesc program;
  program.mutable_block(0)->AppendOp()->SetAttr("a", OpaqueValue{"0.a_type"});
  EXPECT_TRUE(FailsWith(SerializeProgram(program), "0.a_type"));
  program.mutable_block(0)->Var("v")->set_elements({VarDesc("")});
  EXPECT_TRUE(FailsWith(SerializeProgram(program), "'v' is a vector"));
  program.mutable_block(0)->set_arguments({"v"});
  EXPECT_TRUE(FailsWith(SerializeProgram(program), "arguments"));
}

TEST(ProgramProtoTest, RefusesMalformedPrograms) {
  const std::string var = Bytes(3, Bytes(1, "x") + Bytes(2, Int(1, 7)));
  const std::string slot = Bytes(1, Bytes(1, "X"));
  const auto repeat = [](const std::string& bytes, int64_t times) {
    std::string all;
    for (int64_t i = 0; i < times; ++i) all += bytes;
    return all;
  };
  const std::pair<std::string, std::string> cases[] = {
      {"", "not a Paddle program"},
      {ProgramFromTheFuture().substr(0, 50), "truncated"},
      {Bytes(1, Int(1, 0) + Int(2, 0)), "its own parent"},
      {Bytes(1, ""), "lacks its index"},
      {Program(var + var), "'x' is declared twice"},
      {Program(Bytes(3, Bytes(1, "x"))), "lacks its name or its type"},
      {Program(Bytes(4, "")), "no type"},
      {Program(Bytes(4, slot + slot + Bytes(3, "add"))), "two slots"},
      {Program(repeat(Bytes(4, ""), kMaxOps + 1)), "1000001 ops"},
      {Program(Bytes(4, repeat(slot, kMaxFieldsPerOp + 1))), "on one op"},
      {repeat(Bytes(1, ""), kMaxBlocks + 1), "65537 blocks"},
  };
  for (const auto& [bytes, cause] : cases) {
    EXPECT_TRUE(FailsWith(ParseProgram(bytes), cause));
  }
}

}  // namespace
}  // namespace regatta
