#include "framework/op_registry.h"

#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Names = std::vector<std::string>;

// Out = factor * (the sum of X, and Bias if there is one).
absl::Status RunScaledSum(const KernelContext& context) {
  REGATTA_ASSIGN_OR_RETURN(auto terms, context.Inputs("X"));
  if (!context.op().Input("Bias").empty()) {
    REGATTA_ASSIGN_OR_RETURN(terms.emplace_back(), context.Input("Bias"));
  }
  REGATTA_ASSIGN_OR_RETURN(const auto factor,
                           context.op().Attr<double>("factor"));
  REGATTA_ASSIGN_OR_RETURN(Tensor out, context.Output("Out", terms[0].type()));
  double& result = *out.data<double>();
  result = 0;
  for (const Tensor& term : terms) result += factor * *term.data<double>();
  return absl::OkStatus();
}

absl::Status CheckPositive(const Attribute& value) {
  if (value.As<double>().value_or(0) > 0) return absl::OkStatus();
  return absl::InvalidArgumentError("it must be positive");
}

REGATTA_REGISTER_OP({
    .schema = {.type = "scaled_sum",
               .comment = "Adds, then scales.",
               .inputs = {{.name = "X", .duplicable = true},
                          {.name = "Bias", .optional = true}},
               .outputs = {{.name = "Out"}},
               .attrs = {{.name = "factor",
                          .type = AttrType::kFloat,
                          .default_value = 2.0F,
                          .check = CheckPositive}}},
    .kernels = {{DeviceType::kCpu, RunScaledSum}},
});

OpDesc MakeOp(const std::string& type, const Names& inputs,
              const std::string& output = "out") {
  OpDesc op(type);
  op.SetInput("X", inputs);
  op.SetOutput("Out", {output});
  return op;
}

Tensor Number(double value) {
  return Tensor::Full({DataType::kFloat64, {}}, value);
}

TEST(ScopeTest, SeesAndShadowsItsParent) {
  Scope parent;
  parent.Set("x", Number(1));
  Scope child(&parent);
  EXPECT_EQ(*child.Find("x"), Number(1));
  EXPECT_EQ(child.FindLocal("x"), nullptr);
  child.Set("x", Number(2));
  EXPECT_EQ(*child.Find("x"), Number(2));
  child.Erase("x");
  EXPECT_EQ(*child.Find("x"), Number(1));
  EXPECT_EQ(child.Find("y"), nullptr);
}

TEST(OpRegistryTest, RunsAKernelWithDefaultsFilledIn) {
  EXPECT_EQ(FindOp("scaled_sum")->schema.comment, "Adds, then scales.");
  Scope scope;
  scope.Set("a", Number(1));
  scope.Set("b", Number(10));
  OpDesc op = MakeOp("scaled_sum", {"a", "b"});
  ASSERT_OK(RunOp(op, scope));
  EXPECT_EQ(*scope.Find("out"), Number(22));

  const Tensor first_output = *scope.Find("out");
  op.SetInput("Bias", {"a"});
  op.SetAttr("factor", 3.0);
  ASSERT_OK(RunOp(op, scope));
  EXPECT_EQ(first_output, Number(36)) << "the buffer is used again";
}

TEST(OpRegistryTest, AnOpMayWriteTheVarThatItReads) {
  Scope scope;
  scope.Set("a", Number(5));
  ASSERT_OK(RunOp(MakeOp("scaled_sum", {"a"}, "a"), scope));
  EXPECT_EQ(*scope.Find("a"), Number(10));
}

TEST(OpRegistryTest, SaysWhyAnOpCannotRun) {
  Scope scope;
  const OpDesc op = MakeOp("scaled_sum", {"a"});
  EXPECT_TRUE(
      FailsWith(RunOp(OpDesc("nope"), scope), "nope is not registered"));
  EXPECT_TRUE(FailsWith(RunOp(op, scope, {DeviceType::kCuda, 1}), "cuda:1"));
  EXPECT_TRUE(FailsWith(RunOp(op, scope), "'a' of input 'X' has no value"));
}

TEST(OpSchemaTest, OrdersSlotsAndRefusesMisfits) {
  const OpSchema& schema = FindOp("scaled_sum")->schema;
  OpDesc good("scaled_sum");
  good.SetInput("Bias", {"b"});
  good.SetInput("X", {"a"});
  good.SetOutput("Out", {"out"});
  good.SetAttr("op_role", 0);
  EXPECT_EQ(schema.Apply(good)->InputArgumentNames(), (Names{"a", "b"}));

  const auto with_input = [&](const std::string& slot, const Names& vars) {
    OpDesc op = good;
    op.SetInput(slot, vars);
    return schema.Apply(op);
  };
  EXPECT_TRUE(FailsWith(with_input("X", {}), "input 'X' is missing"));
  EXPECT_TRUE(FailsWith(with_input("Bias", {"a", "b"}), "one var, not 2"));
  EXPECT_TRUE(FailsWith(with_input("Y", {"a"}), "no input 'Y'"));
  good.SetAttr("factor", -1.0F);
  EXPECT_TRUE(FailsWith(schema.Apply(good), "'factor': it must be positive"));
  good.SetAttr("factor", "two");
  EXPECT_TRUE(FailsWith(schema.Apply(good), "STRING"));
  const OpSchema strict{.type = "strict", .attrs = {{.name = "axis"}}};
  EXPECT_TRUE(FailsWith(strict.Apply(OpDesc()), "'axis': it is missing"));
}

TEST(OpRegistryTest, RefusesBadRegistrations) {
  EXPECT_TRUE(FailsWith(RegisterOp({.schema = {.type = "sum"}}), "already"));
  EXPECT_TRUE(
      FailsWith(RegisterOp({.schema = {.type = "a", .inputs = {{"X"}, {"X"}}}}),
                "twice"));
  const AttrSchema negative{
      .name = "n", .default_value = -1, .check = CheckPositive};
  EXPECT_TRUE(FailsWith(
      RegisterOp({.schema = {.type = "a", .attrs = {negative}}}), "positive"));
  EXPECT_EQ(FindOp("a"), nullptr);
}

TEST(InferVarTypeTest, SumIsSparseOnlyIfAllItsInputsAre) {
  BlockDesc block;
  for (const char* name : {"a", "b", "c"}) {
    block.Var(name)->set_type(VarType::kSelectedRows);
  }
  const OpDesc sum = MakeOp("sum", {"a", "b", "c"});
  ASSERT_OK(InferVarType(sum, block));
  EXPECT_EQ(block.FindVar("out")->type(), VarType::kSelectedRows);
  block.Var("b")->set_type(VarType::kLodTensor);
  ASSERT_OK(InferVarType(sum, block));
  EXPECT_EQ(block.FindVar("out")->type(), VarType::kLodTensor);
  EXPECT_TRUE(FailsWith(InferVarType(MakeOp("sum", {"z"}), block), "'z'"));
  EXPECT_TRUE(FailsWith(InferVarType(MakeOp("sum", {}), block), "missing"));
}

TEST(InferVarTypeTest, OutputsAreDenseWithoutInference) {
  for (const char* type : {"scaled_sum", "unregistered"}) {
    BlockDesc block;
    block.Var("a")->set_type(VarType::kSelectedRows);
    block.Var("out")->set_type(VarType::kSelectedRows);
    ASSERT_OK(InferVarType(MakeOp(type, {"a"}), block));
    EXPECT_EQ(block.FindVar("out")->type(), VarType::kLodTensor);
  }
}

}  // namespace
}  // namespace regatta
