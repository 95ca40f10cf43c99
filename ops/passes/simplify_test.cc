// The passes, with the verifier and the interpreter that judge them.

#include "ops/passes/simplify.h"

#include <memory>
#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/verify.h"

namespace regatta::ops {
namespace {

using ir::ValueId;

class PassesTest : public testing::Test {
 protected:
  PassesTest() { function.inputs.push_back({"x", x}); }

  // Unlike the builder, simplifies nothing.
  ValueId Add(const char* type, const ir::ValueIds& inputs,
              const ir::Attrs& attrs = {}) {
    return function.AddOp(
        {.type = type, .inputs = inputs, .attrs = attrs},
        FindOp(type)->infer(function.TypesOf(inputs), attrs).value())[0];
  }

  ValueId Constant(double value, DataType dtype = DataType::kFloat32) {
    return Add("constant", {}, {{"value", Tensor::Full({dtype, {1}}, value)}});
  }

  void Return(const ir::ValueIds& values) {
    for (ValueId value : values) function.outputs.push_back({"y", value});
  }

  std::string OpTypes() const {
    std::string types;
    for (const ir::Op& op : function.ops) types += op.type + " ";
    return types;
  }

  // Simplifies, and checks that the outputs stay the same.
  void ExpectSimplifiesTo(const char* types) {
    ASSERT_OK_AND_ASSIGN(const auto before, Evaluate(function, {data}));
    ASSERT_OK(Simplify(function));
    ASSERT_OK_AND_ASSIGN(const auto after, Evaluate(function, {data}));
    EXPECT_TRUE(before == after);
    EXPECT_EQ(OpTypes(), types);
  }

  ir::Function function;
  Tensor data = ExampleSource(1).Data({DataType::kFloat32, {2, 3, 4}});
  ValueId x = function.AddValue(data.type());
};

TEST_F(PassesTest, FoldsConstantsButNotLargeFills) {
  const ValueId six = Add("mul", {Constant(2), Constant(3)});
  Add("top_k", {six}, {{"axis", 0}, {"k", 1}});
  const ValueId index = function.ops.back().outputs[1];
  Return({Add("add", {x, six}), index,
          Add("broadcast", {six}, {{"shape", Ints{100000}}})});
  ExpectSimplifiesTo("constant constant add broadcast ");
}

TEST_F(PassesTest, AFailedFoldLeavesAValidFunction) {
  const ValueId zero = Constant(0, DataType::kInt32);
  const ValueId quotient = Add("div", {zero, zero});
  function.ops.back().origin = std::make_shared<ir::Origin>("divide", "q");
  Return({Add("neg", {quotient})});
  EXPECT_TRUE(FailsWith(Simplify(function),
                        "fold_constants: divide 'q': div: integer division"));
  EXPECT_OK(Verify(function));
  function.outputs = {{"y", x}};
  EXPECT_OK(Simplify(function));
}

TEST_F(PassesTest, ComposesTransposes) {
  const ValueId once = Add("transpose", {x}, {{"perm", Ints{1, 0, 2}}});
  Return({Add("transpose", {once}, {{"perm", Ints{0, 2, 1}}})});
  ExpectSimplifiesTo("transpose ");
}

TEST_F(PassesTest, BindingsFollowChainsThatCancel) {
  ValueId y = x;
  for (int i = 0; i < 3; ++i)
    y = Add("transpose", {y}, {{"perm", Ints{1, 2, 0}}});
  const ValueId flat = Add("reshape", {y}, {{"shape", Ints{24}}});
  const ValueId back = Add("reshape", {flat}, {{"shape", Ints{2, 3, 4}}});
  function.activations = {{"flat", flat}, {"back", back}};
  Return({back});
  ExpectSimplifiesTo("");
  EXPECT_EQ(function.outputs[0].value, x);
  ASSERT_EQ(function.activations.size(), 1U);
  EXPECT_EQ(function.activations[0].name, "back");
  EXPECT_EQ(function.activations[0].value, x);
}

TEST_F(PassesTest, MergesOnlyEqualComputations) {
  for (double scale : {1.0, 2.0, 2.0, 0.0, -0.0}) {
    Return({Add("mul", {Add("exp", {x}), Constant(scale)})});
  }
  for (int axis : {0, 1}) Return({Add("softmax", {x}, {{"axis", axis}})});
  ASSERT_OK(Simplify(function));
  EXPECT_EQ(function.ops.size(), 1U + 4 + 4 + 2);
  EXPECT_EQ(function.outputs[1].value, function.outputs[2].value);
}

TEST_F(PassesTest, LeavesRandomOpsAlone) {
  for (int i = 0; i < 2; ++i) {
    Return({Add("random_uniform", {Constant(0, DataType::kInt64)},
                {{"seed", 1}, {"dtype", DataType::kFloat32}})});
  }
  ExpectSimplifiesTo("constant random_uniform random_uniform ");
}

TEST_F(PassesTest, LeavesUnknownOpsAndRegionsAlone) {
  const auto body = std::make_shared<ir::Function>();
  for (int i = 0; i < 2; ++i) {
    Return(function.AddOp({.type = "custom", .inputs = {x}}, {data.type()}));
    Return(function.AddOp({.type = "neg", .inputs = {x}, .regions = {body}},
                          {data.type()}));
  }
  ASSERT_OK(Simplify(function));
  EXPECT_EQ(OpTypes(), "custom neg custom neg ");
}

TEST_F(PassesTest, DropsUnusedParametersButNotInputs) {
  for (const char* name : {"unused", "used"}) {
    function.parameters.push_back({name, function.AddValue(data.type())});
  }
  Add("add", {x, function.parameters[0].value});
  Return({Add("neg", {function.parameters[1].value})});
  RemoveDeadCode(function);
  EXPECT_EQ(OpTypes(), "neg ");
  EXPECT_EQ(function.inputs.size(), 1U);
  ASSERT_EQ(function.parameters.size(), 1U);
  EXPECT_EQ(function.parameters[0].name, "used");
}

TEST_F(PassesTest, HandlesDeepGraphs) {
  ValueId a = x;
  ValueId b = x;
  for (int i = 0; i < 25000; ++i) {
    a = Add("neg", {a});
    b = Add("neg", {b});
  }
  Return({a, b});
  ASSERT_OK(Simplify(function));
  EXPECT_EQ(function.ops.size(), 25000U);
}

TEST_F(PassesTest, VerifierNamesWhatIsWrong) {
  const ValueId y = Add("neg", {x});
  Return({y});
  EXPECT_OK(Verify(function));
  function.values[y].shape = {7};
  EXPECT_TRUE(FailsWith(Verify(function), "float32[2x3x4], not float32[7]"));
  function.ops[0].outputs = {x};
  EXPECT_TRUE(FailsWith(Verify(function), "neg: %0 is defined twice"));
  function.ops[0].inputs = {99};
  EXPECT_TRUE(FailsWith(Verify(function), "%99 is used before it is defined"));
  function.ops.clear();
  EXPECT_TRUE(FailsWith(Verify(function), "'y': %1 is used before"));
}

TEST_F(PassesTest, InterpreterBindsAndKeepsValues) {
  const Tensor two = Tensor::Full(data.type(), 2);
  const Tensor three = Tensor::Full({DataType::kFloat32, {}}, 3);
  const ValueId w = function.AddValue(three.type());
  function.parameters.push_back({"w", w});
  const ValueId product = Add("mul", {x, w});
  Return({Add("add", {product, product}), x});

  ASSERT_OK_AND_ASSIGN(const auto outputs, Evaluate(function, {two}, {three}));
  EXPECT_TRUE(outputs == std::vector({Tensor::Full(data.type(), 12), two}));
  ASSERT_OK_AND_ASSIGN(const auto all,
                       EvaluateAllValues(function, {two}, {three}));
  EXPECT_TRUE(all[product] == Tensor::Full(data.type(), 6));
  EXPECT_TRUE(FailsWith(Evaluate(function, {two}), "expected 1 parameters"));
  EXPECT_TRUE(FailsWith(Evaluate(function, {three}, {three}),
                        "input 'x' must be float32[2x3x4]"));
}

}  // namespace
}  // namespace regatta::ops
