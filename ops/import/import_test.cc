#include "ops/import/import.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "framework/io/model.h"
#include "framework/io/npz.h"
#include "framework/op_registry.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "ops/defs/registry.h"
#include "ops/import/testing/test_model.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/simplify.h"

namespace regatta::ops {
namespace {

using Counts = std::map<std::string, int64_t>;
using Doubles = std::vector<double>;

constexpr char kTinyGpt[] = "examples/tiny_gpt";

TEST(ImportTest, TinyGptGivesPaddlesOutputs) {
  ASSERT_OK_AND_ASSIGN(const Model model, LoadModel(kTinyGpt));
  ASSERT_OK_AND_ASSIGN(const auto inputs,
                       ReadNpz(absl::StrCat(kTinyGpt, "/inputs.npz")));
  ASSERT_OK_AND_ASSIGN(const auto expected,
                       ReadNpz(absl::StrCat(kTinyGpt, "/paddle_outputs.npz")));
  ASSERT_OK_AND_ASSIGN(const auto weights, MapWeights(model));
  ASSERT_OK_AND_ASSIGN(const ir::Function function,
                       Import(model, {{"ids", inputs[0].tensor.shape()}}));
  EXPECT_EQ(function.inputs[0].name, "ids");
  EXPECT_EQ(function.outputs[0].name, expected[0].name);
  ASSERT_EQ(function.parameters.size(), weights.size());
  std::vector<Tensor> parameters;
  for (size_t i = 0; i < weights.size(); ++i) {
    EXPECT_EQ(function.parameters[i].name, weights[i].name);
    parameters.push_back(weights[i].tensor.Clone());
  }
  ASSERT_OK_AND_ASSIGN(const auto outputs,
                       Evaluate(function, {inputs[0].tensor}, parameters));
  ASSERT_EQ(outputs[0].type(), expected[0].tensor.type());
  const Doubles ours = outputs[0].ToDoubles();
  const Doubles paddles = expected[0].tensor.ToDoubles();
  double error = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    ASSERT_TRUE(std::isfinite(ours[i]));
    error = std::max(error, std::abs(ours[i] - paddles[i]));
  }
  EXPECT_LT(error, 1e-5 * *absl::c_max_element(paddles));
}

TEST(ImportTest, TinyGptKeepsItsBatchAndItsNames) {
  ASSERT_OK_AND_ASSIGN(const Model model, LoadModel(kTinyGpt));
  ASSERT_OK_AND_ASSIGN(ir::Function function, Import(model, {}));
  ASSERT_OK(Simplify(function));
  EXPECT_GT(CountOps(function, "softmax"), 0);
  EXPECT_EQ(CountOps(function, "reduce_sum"), 0);
  for (const ir::Op& op : function.ops) {
    ASSERT_NE(op.origin, nullptr) << op.type;
    if (op.type == "matmul") {
      EXPECT_EQ(function.TypeOf(op.outputs[0]).shape[0], 8);
    }
    if (op.type != "layer_norm") continue;
    EXPECT_EQ(op.origin->op_type, "layer_norm");
    EXPECT_TRUE(absl::c_any_of(function.activations, [&](const auto& var) {
      return var.name == op.origin->name && var.value == op.outputs[0];
    }));
  }
}

TEST(ImportTest, NamesBadInputShapes) {
  ASSERT_OK_AND_ASSIGN(Model model, LoadModel(kTinyGpt));
  EXPECT_TRUE(FailsWith(Import(model, {{"ids", {7, 16}}}),
                        "has the shape 7x16, but the model takes 8x16"));
  model.inputs[0].type.shape[0] = kUnknownSize;
  EXPECT_TRUE(FailsWith(Import(model, {}), "input 'ids' has unknown sizes"));
  EXPECT_TRUE(
      FailsWith(Import(model, {{"id", {2, 3}}}),
                "no input 'id' (did you mean 'ids'?); its inputs are: ids"));
  EXPECT_TRUE(FailsWith(Import(model, {{"ids", {2}}}),
                        "input 'ids' has the shape 2, but"));
  EXPECT_TRUE(FailsWith(Import(model, {{"ids", {2, -3}}}), "input 'ids'"));
}

class HandWrittenTest : public testing::Test {
 protected:
  HandWrittenTest() { test_.Input("x", {2}, {-1, 3}); }

  OpDesc& Unary(const std::string& type, const std::string& from,
                const std::string& to) {
    return test_.Op(type, {{"X", {from}}}, {{"Out", {to}}});
  }
  VarDesc& Declare(const std::string& name) {
    return *test_.model().program.mutable_block(0)->Var(name);
  }

  TestModel test_;
};

TEST_F(HandWrittenTest, ReportsAllTheUnsupportedOpsThatOutputsNeed) {
  Unary("first", "x", "a");
  Unary("unused", "x", "b");
  Unary("first", "a", "c");
  ProgramDesc& program = test_.model().program;
  program.AppendBlock(program.block(0))->AppendOp(OpDesc("pd_op.inner"));
  Unary("second", "c", "y").SetAttr("sub_block", BlockRef{1});
  EXPECT_EQ(UnsupportedOps(test_.model()).count("unused"), 1U);
  EXPECT_TRUE(FailsWith(test_.Import({}), "no outputs"));
  EXPECT_TRUE(FailsWith(test_.Import({"y"}),
                        "unsupported ops: first (2), inner (1), second (1)"));
  EXPECT_EQ(UnsupportedOps(test_.model()),
            (Counts{{"first", 2}, {"inner", 1}, {"second", 1}}));
}

TEST_F(HandWrittenTest, NeverIgnoresAnAttributeOrAnInput) {
  OpDesc& op = Unary("relu", "x", "y");
  op.SetAttr("use_cudnn", true);
  op.SetAttr("Out0_threshold", 2.5F);
  op.SetAttr("fuse_alpha", 0.0F);
  op.SetAttr("Scale_out", 1.0F);
  op.SetAttr("fused_transpose_X", std::vector<int32_t>{});
  op.SetInput("Extra", {});
  EXPECT_OK(test_.Import({"y"}).status());
  const OpDesc plain = op;
  for (const auto& [name, value] : std::vector<OpDesc::NamedAttribute>{
           {"fuse_alpha", 0.5F},
           {"Scale_out", 0.0F},
           {"fused_transpose_X", std::vector<int32_t>{0}},
           {"data_format", std::string("NHWC")},
           {"novelty", false},
           {"soft_threshold", 2.5F},
           {"opaque", OpaqueValue{"mesh"}},
       }) {
    op = plain;
    op.SetAttr(name, value);
    EXPECT_TRUE(FailsWith(test_.Import({"y"}),
                          absl::StrCat("relu 'y': attribute '", name, "' = ")));
  }
  op = plain;
  op.SetInput("Extra", {"x"});
  EXPECT_TRUE(FailsWith(test_.Import({"y"}), "input 'Extra' is not supported"));
}

TEST_F(HandWrittenTest, ChecksDeclaredShapes) {
  Unary("relu", "x", "y");
  Declare("y").set_shape({-1});
  EXPECT_OK(test_.Import({"y"}).status());
  Declare("y").set_shape({3});
  EXPECT_TRUE(FailsWith(test_.Import({"y"}),
                        "'y' has the shape 2, but the program declares 3"));
}

TEST_F(HandWrittenTest, OldProgramsKeepVectorsOfOneForScalars) {
  Unary("mean", "x", "y");
  Declare("y").set_shape({1});
  ASSERT_OK_AND_ASSIGN(const Tensor y, test_.Run("y"));
  EXPECT_EQ(y, Tensor::Full({DataType::kFloat32, {1}}, 1));
}

TEST_F(HandWrittenTest, ReadsTheLatestValueOfARewrittenVar) {
  Unary("relu", "x", "a");
  Unary("square", "a", "b");
  test_.Op("concat", {{"X", {"x", "b"}}}, {{"Out", {"a"}}});
  Unary("abs", "a", "a");
  Declare("a").set_shape({4});
  ASSERT_OK_AND_ASSIGN(const Tensor a, test_.Run("a"));
  EXPECT_EQ(a.ToDoubles(), (Doubles{1, 3, 0, 9}));
}

TEST_F(HandWrittenTest, AResultThatIsLeftOutHasNoValue) {
  Unary("relu", "x", "mask");
  test_.Op("dropout", {{"X", {"mask"}}}, {{"Out", {"y"}}, {"Mask", {"mask"}}},
           {{"is_test", true}});
  EXPECT_TRUE(FailsWith(test_.Import({"mask"}), "var 'mask' has no value"));
}

TEST_F(HandWrittenTest, AWeightIsNeverAShape) {
  test_.model().parameters = {{"sizes", "sizes", {DataType::kInt32, {1}}}};
  Unary("reshape2", "x", "y").SetInput("Shape", {"sizes"});
  EXPECT_TRUE(
      FailsWith(test_.Import({"y"}),
                "reshape2 'y' needs a number that depends on the data"));
}

TEST_F(HandWrittenTest, RefusesSequenceInputs) {
  Unary("relu", "x", "y");
  Declare("x").set_lod_level(1);
  EXPECT_TRUE(
      FailsWith(test_.Import({"y"}), "input 'x' holds variable-length (LoD)"));
}

TEST_F(HandWrittenTest, ImportsALongChain) {
  constexpr int kLength = 100'000;
  std::string last = "x";
  for (int i = 0; i < kLength; ++i) {
    const std::string next = absl::StrCat("v", i);
    Unary("tanh", last, next);
    last = next;
  }
  ASSERT_OK_AND_ASSIGN(const ir::Function function, test_.Import({last}));
  EXPECT_EQ(CountOps(function, "tanh"), kLength);
}

TEST_F(HandWrittenTest, ImportsARegisteredOpAsItself) {
  OpDesc& legacy = Unary("mine", "x", "y");
  legacy.SetAttr("sizes", std::vector<int32_t>{1, 2});
  legacy.SetAttr("op_role", 0);
  test_.Op("custom_op.mine", {{"operands", {"y"}}}, {{"results", {"z"}}},
           {{"gain", 3.0F}, {"sizes", std::vector<int32_t>{}}});

  OpInfo info;
  info.schema = {
      .type = "mine",
      .inputs = {{"X"}},
      .outputs = {{"Out"}},
      .attrs = {
          {.name = "sizes", .type = AttrType::kInts},
          {.name = "gain", .type = AttrType::kFloat, .default_value = 2.0F}}};
  ASSERT_OK(regatta::RegisterOp(info));
  EXPECT_TRUE(FailsWith(test_.Import({"z"}), "unsupported ops: mine (2)"));
  OpDef def = *ops::FindOp("relu");
  def.type = "mine";
  def.infer = [](Types inputs, const ir::Attrs&) {
    return std::vector{inputs[0]};
  };
  ASSERT_OK(ops::RegisterOp(def));

  ASSERT_OK_AND_ASSIGN(const ir::Function function, test_.Import({"z"}));
  ASSERT_EQ(CountOps(function, "mine"), 2);
  EXPECT_EQ(function.ops[0].attrs,
            (ir::Attrs{{"gain", 2.0}, {"sizes", Ints{1, 2}}}));
  EXPECT_EQ(function.ops[1].attrs.Float("gain"), 3);
  legacy.SetAttr("novelty", 1);
  EXPECT_TRUE(FailsWith(test_.Import({"z"}),
                        "attribute 'novelty' is not in the op's schema"));
}

TEST(ImportTest, ListsTheOpsThatItLowers) {
  for (const char* type :
       {"pd_op.add", "pd_op.add_", "elementwise_add", "builtin.combine"}) {
    EXPECT_TRUE(IsSupportedOp(type)) << type;
  }
  for (const char* type :
       {"add", "relu_", "pd_op.elementwise_add", "sequence_pool", ""}) {
    EXPECT_FALSE(IsSupportedOp(type)) << type;
  }
  const std::vector<std::string> types = LoweredOpTypes();
  EXPECT_TRUE(absl::c_binary_search(types, "pd_op.matmul"));
  EXPECT_TRUE(absl::c_all_of(types, IsSupportedOp));
}

TEST(ImportTest, PublishedModelsAreHonouredOrRefused) {
  const std::string folder = PublishedModelsFolder();
  if (folder.empty()) GTEST_SKIP() << "../shared/models is absent";
  ASSERT_OK_AND_ASSIGN(const Model custom, LoadModel(folder + "/custom_gap"));
  EXPECT_EQ(UnsupportedOps(custom), (Counts{{"gap", 1}}));
  ASSERT_OK_AND_ASSIGN(const Model sequences, LoadModel(folder + "/rec_dnn"));
  EXPECT_TRUE(FailsWith(Import(sequences, {}), "sequence_pool"));

  // MobileNet has 27 convolutions, and this file fuses a ReLU into each.
  ASSERT_OK_AND_ASSIGN(const Model fused,
                       LoadModel(folder + "/mobilenetv1_qat"));
  ASSERT_OK_AND_ASSIGN(
      const ir::Function function,
      Import(fused, {{fused.inputs[0].name, {1, 3, 224, 224}}}));
  EXPECT_EQ(CountOps(function, "relu"), 27);
}

}  // namespace
}  // namespace regatta::ops
