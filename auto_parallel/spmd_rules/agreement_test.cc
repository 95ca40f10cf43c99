// `regatta rule` and propagation give an op the same split.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/spmd_rules/as_planned.h"
#include "auto_parallel/spmd_rules/rule_query.h"
#include "auto_parallel/spmd_rules/spmd_rule.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"
#include "ops/import/testing/test_model.h"
#include "ops/passes/builder.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

ProcessMesh Mesh() { return *ProcessMesh::Parse("2x3"); }

// Each axis splits some dimension, leaves a float partial, or is unused.
std::vector<Layout> DrawLayouts(const ir::Function& function,
                                ops::ExampleSource& source) {
  std::vector<Layout> layouts;
  for (const ir::Binding& input : function.inputs) {
    const TensorType& type = function.TypeOf(input.value);
    std::vector<DimLayout> dims = Layout::Replicated(type.shape).dims();
    Axes partial;
    for (int axis = 0; axis < 2; ++axis) {
      const AxisPart part = AxisPart::Whole(Mesh(), axis);
      if (IsFloat(type.dtype) && source.OneIn(6)) {
        partial.push_back(part);
      } else if (type.rank() > 0 && source.Bool()) {
        dims[source.Int(0, type.rank() - 1)][0].axes.push_back(part);
      }
    }
    layouts.emplace_back(std::move(dims), std::move(partial));
  }
  return layouts;
}

std::string Text(const Layout& layout) {
  return LayoutToString(layout, Mesh()) + ";";
}

std::string Text(const std::vector<DistMetaTensor>& tensors) {
  std::string text;
  for (const DistMetaTensor& tensor : tensors) {
    absl::StrAppend(&text, LayoutTextOf(tensor), ";");
  }
  return text;
}

std::string Text(const Plan& plan, const LayoutIds& layouts) {
  std::string text;
  for (const LayoutId id : layouts) text += Text(plan.layouts[id]);
  return text;
}

std::vector<DistMetaTensor> TensorsIn(const std::vector<Layout>& layouts) {
  std::vector<DistMetaTensor> tensors;
  for (const Layout& layout : layouts) {
    tensors.emplace_back(layout.shape(),
                         TensorDistAttr::FromLayout(layout, Mesh()));
  }
  return tensors;
}

TEST(Agreement, OnEveryCoreOp) {
  ops::ExampleSource source(3);
  int compared = 0;
  for (const ops::OpDef* def : ops::AllOps()) {
    const absl::StatusOr<SpmdRule> rule = SpmdRule::Find("core." + def->type);
    // NAME_grad asks for another order of operands than the core op has.
    if (!rule.ok() || def->type.ends_with("_grad")) continue;
    for (int trial = 0; trial < 25; ++trial) {
      const ops::OpExample example = def->example(source);
      // Rules know no dtypes, and take data for floats.
      if (example.inputs.empty() ||
          example.inputs[0].dtype() == DataType::kBool)
        continue;
      ir::Function function;
      ir::ValueIds operands;
      for (const Tensor& input : example.inputs) {
        operands.push_back(function.AddValue(input.type()));
        function.inputs.push_back({"input", operands.back()});
      }
      ops::Builder(function).Emit(def->type, operands, example.attrs);
      // It does nothing, and no plan has it.
      if (function.ops.size() != 1 || function.ops[0].inputs != operands)
        continue;

      const std::vector<Layout> layouts = DrawLayouts(function, source);
      const std::vector<DistMetaTensor> given = TensorsIn(layouts);
      SCOPED_TRACE(absl::StrCat(def->type, " ", Text(given)));
      const Plan plan = Propagate(function, Mesh(), {}, layouts);
      ASSERT_OK_AND_ASSIGN(
          const RuleAnswer answer,
          AskAsPlanned("core." + def->type, Mesh(), given, example.attrs));
      EXPECT_EQ(Text(answer.inputs), Text(plan, plan.SplitOf(0).operands));
      EXPECT_EQ(Text(answer.outputs), Text(plan, plan.SplitOf(0).results));
      ++compared;
    }
  }
  EXPECT_GT(compared, 1000);
}

struct Input {
  std::string slot;
  Shape shape;
  DataType dtype = DataType::kFloat32;
};

struct PaddleUse {
  std::string type;
  std::vector<Input> inputs;
  std::vector<OpDesc::NamedAttribute> attrs;
  std::string rule_attrs;
  std::string output = "Out";
};

using List = std::vector<int32_t>;

std::vector<PaddleUse> PaddleUses() {
  const Shape cube = {6, 12, 18};
  const Shape image = {6, 12, 18, 18};
  return {
      {"matmul_v2", {{"X", cube}, {"Y", {18, 24}}}},
      {"matmul_v2",
       {{"X", cube}, {"Y", cube}},
       {{"trans_y", true}},
       R"({"trans_y":true})"},
      {"bmm", {{"X", cube}, {"Y", {6, 18, 6}}}},
      {"elementwise_add", {{"X", cube}, {"Y", {18}}}},
      {"elementwise_sub", {{"X", cube}, {"Y", cube}}},
      {"elementwise_mul", {{"X", cube}, {"Y", {12, 1}}}},
      {"elementwise_div", {{"X", cube}, {"Y", cube}}},
      {"elementwise_max", {{"X", cube}, {"Y", cube}}},
      {"relu", {{"X", cube}}},
      {"gelu", {{"X", cube}}},
      {"silu", {{"X", cube}}},
      {"scale", {{"X", cube}}, {{"scale", 2.0F}}, R"({"scale":2})"},
      {"scale", {{"X", cube}}, {{"bias", 2.0F}}, R"({"bias":2})"},
      {"softmax", {{"X", cube}}, {{"axis", 1}}, R"({"axis":1})"},
      {"log_softmax", {{"X", cube}}, {{"axis", 1}}, R"({"axis":1})"},
      {"cumsum", {{"X", cube}}, {{"axis", 1}}, R"({"axis":1})"},
      {"reduce_sum", {{"X", cube}}, {{"dim", List{1}}}, R"({"dim":[1]})"},
      {"reduce_mean", {{"X", cube}}, {{"dim", List{1}}}, R"({"dim":[1]})"},
      {"reduce_max", {{"X", cube}}, {{"dim", List{1}}}, R"({"dim":[1]})"},
      {"reshape2",
       {{"X", cube}},
       {{"shape", List{72, 3, 6}}},
       R"({"shape":[72,3,6]})"},
      {"transpose2",
       {{"X", cube}},
       {{"axis", List{2, 0, 1}}},
       R"({"axis":[2,0,1]})"},
      {"expand_v2",
       {{"X", {12, 1}}},
       {{"shape", List{6, 12, 6}}},
       R"({"shape":[6,12,6]})"},
      {"tile",
       {{"X", cube}},
       {{"repeat_times", List{2, 1}}},
       R"({"repeat_times":[2,1]})"},
      {"slice",
       {{"Input", cube}},
       {{"axes", List{2}}, {"starts", List{6}}, {"ends", List{12}}},
       R"({"axes":[2],"starts":[6],"ends":[12]})"},
      {"flip", {{"X", cube}}, {{"axis", List{1}}}, R"({"axis":[1]})"},
      {"tril_triu", {{"X", cube}}},
      {"lookup_table_v2", {{"Ids", {6, 12}, DataType::kInt64}, {"W", {30, 6}}}},
      {"gather", {{"X", cube}, {"Index", {12}, DataType::kInt64}}},
      {"layer_norm",
       {{"X", cube}, {"Scale", {18}}, {"Bias", {18}}},
       {{"begin_norm_axis", 2}},
       R"({"begin_norm_axis":2})",
       "Y"},
      {"conv2d",
       {{"Input", image}, {"Filter", {6, 12, 3, 3}}},
       {{"strides", List{1, 1}},
        {"paddings", List{0, 0}},
        {"dilations", List{1, 1}}},
       "",
       "Output"},
      {"pool2d",
       {{"X", image}},
       {{"ksize", List{2, 2}},
        {"strides", List{2, 2}},
        {"paddings", List{0, 0}},
        {"pooling_type", std::string("max")}},
       R"({"ksize":2,"strides":2})"},
  };
}

TEST(Agreement, OnPaddlesOpsAsTheyAreImported) {
  ops::ExampleSource source(4);
  for (const PaddleUse& use : PaddleUses()) {
    SCOPED_TRACE(use.type);
    ops::TestModel model;
    std::vector<OpDesc::Slot> slots;
    for (const Input& input : use.inputs) {
      model.Input(input.slot, input.shape,
                  std::vector<double>(NumElements(input.shape)), input.dtype);
      slots.push_back({input.slot, {input.slot}});
    }
    model.Op(use.type, slots, {{use.output, {"out"}}}, use.attrs);
    ASSERT_OK_AND_ASSIGN(ir::Function function, model.Import({"out"}));
    ASSERT_OK(ops::Simplify(function));
    ASSERT_OK_AND_ASSIGN(const ir::Attrs attrs, ParseAttrs(use.rule_attrs));
    for (int trial = 0; trial < 20; ++trial) {
      const std::vector<Layout> layouts = DrawLayouts(function, source);
      const std::vector<DistMetaTensor> given = TensorsIn(layouts);
      const Plan plan = Propagate(function, Mesh(), {}, layouts);
      ASSERT_OK_AND_ASSIGN(const RuleAnswer answer,
                           AskAsPlanned(use.type, Mesh(), given, attrs));
      EXPECT_EQ(Text({answer.outputs[0]}),
                Text(plan.LayoutOf(function.outputs[0].value)))
          << use.type << " " << Text(given);
    }
  }
}

std::string Answer(std::string_view op, std::string_view inputs,
                   std::string_view attrs = "") {
  const RuleAnswer answer =
      AskAsPlanned(op, Mesh(), ParseTensors(inputs, Mesh()).value(),
                   ParseAttrs(attrs).value())
          .value();
  return Text(answer.inputs) + " " + Text(answer.outputs);
}

TEST(Agreement, TheCheaperOperandMoves) {
  // Gathering the 6 x 6 weight moves less than summing a 60 x 6 result.
  EXPECT_EQ(Answer("matmul", "60x6[x,_];6x6[x,_]"), "[x,_];[_,_]; [x,_];");
  // The larger operand moves if it can: an all-to-all is less than a gather.
  EXPECT_EQ(Answer("add", "2x12x6[y,_,_];12x6[y,_]"),
            "[_,y,_];[y,_]; [_,y,_];");
}

TEST(Agreement, PartialsPassAConstantButNoOtherFactor) {
  EXPECT_EQ(Answer("scale", "4[_]+x", R"({"scale":2})"), "[_]+x; [_]+x;");
  EXPECT_EQ(Answer("mean", "4[x]"), "[x]; []+x;");
  EXPECT_EQ(Answer("scale", "4[_]+x", R"({"scale":"inf"})"), "[_]; [_];");
  EXPECT_EQ(Answer("multiply", "4[_]+x;4"), "[_];[_]; [_];");
}

TEST(Agreement, ListsAndOptionalInputsAreImported) {
  EXPECT_EQ(Answer("einsum", "4x6[_,_]+x;6x4", R"({"equation":"ij,jk->ik"})"),
            "[_,_];[_,_]; [_,_];");
  EXPECT_EQ(Answer("batch_norm", "4x6[x,_];6;6;none;6"),
            "[x,_];[_];[_];none;[_]; [x,_];[_];[_];[_];[_];");
}

}  // namespace
}  // namespace regatta
