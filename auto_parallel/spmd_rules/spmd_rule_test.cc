#include "auto_parallel/spmd_rules/spmd_rule.h"

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/spmd_rules/common_rules.h"
#include "auto_parallel/spmd_rules/rule_query.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"

namespace regatta {
namespace {

using Mapping = std::vector<int64_t>;

ProcessMesh Mesh() { return *ProcessMesh::Parse("2x3"); }

DistMetaTensor Meta(const Shape& shape, const Mapping& mapping) {
  return {shape, TensorDistAttr(Mesh(), mapping)};
}

struct Question {
  std::string_view op;
  std::string_view inputs;
  std::string_view attrs;
  std::string_view expected;  // The answer, or part of the error.
  std::string_view outputs;
};

absl::StatusOr<std::string> Ask(const Question& question) {
  REGATTA_ASSIGN_OR_RETURN(const auto inputs,
                           ParseTensors(question.inputs, Mesh()));
  REGATTA_ASSIGN_OR_RETURN(const ir::Attrs attrs, ParseAttrs(question.attrs));
  REGATTA_ASSIGN_OR_RETURN(
      const RuleAnswer answer,
      AskRule(question.op, Mesh(), inputs, question.outputs, attrs));
  const auto append = [](std::string* text, const DistMetaTensor& tensor) {
    text->append(LayoutTextOf(tensor));
  };
  return absl::StrCat(absl::StrJoin(answer.inputs, ";", append), " -> ",
                      absl::StrJoin(answer.outputs, ";", append));
}

void ExpectAnswers(const std::vector<Question>& questions) {
  for (const Question& question : questions) {
    const absl::StatusOr<std::string> answer = Ask(question);
    EXPECT_EQ(answer.value_or(answer.status().ToString()), question.expected)
        << question.op << " " << question.inputs;
  }
}

TEST(SpmdRule, SoftmaxGrad) {
  const struct {
    Shape shape;
    Mapping out, out_grad, all;
  } cases[] = {
      {{36, 48}, {1, -1}, {1, -1}, {1, -1}},
      {{36, 48}, {-1, 1}, {-1, 1}, {-1, -1}},
      {{10, 36, 48, 24}, {0, 1, -1, -1}, {0, 1, -1, -1}, {0, -1, -1, -1}},
      {{10, 36, 48, 24}, {0, -1, -1, -1}, {-1, -1, 1, -1}, {0, -1, 1, -1}},
  };
  for (const auto& c : cases) {
    ASSERT_OK_AND_ASSIGN(const SpmdInfo info,
                         SoftmaxGradInferSpmd(Meta(c.shape, c.out),
                                              Meta(c.shape, c.out_grad), 1));
    const TensorDistAttr all(Mesh(), c.all);
    EXPECT_EQ(info.inputs, std::vector({all, all}));
    EXPECT_EQ(info.outputs, std::vector({all}));
  }
}

TEST(SpmdRule, CommonRulesAreFunctions) {
  const DistMetaTensor x = Meta({4, 6}, {0, 1});
  const DistMetaTensor w = Meta({6, 9}, {-1, -1});
  const DistMetaTensor out = Meta({4, 9}, {1, 0});
  const std::pair<absl::StatusOr<SpmdInfo>, Mapping> cases[] = {
      {ElementwiseUnaryInferSpmd(x), {0, 1}},
      {ElementwiseBinaryInferSpmd(Meta({6}, {-1}), x), {0, 1}},
      {MatmulInferSpmd(x, w), {0, -1}},
      {MatmulInferSpmd(w, x, true, true), {-1, 0}},
      {MatmulInferSpmdReverse(x, w, out), {1, 0}},
      {MatmulGradInferSpmd(x, w, Meta({4, 9}, {0, -1})), {0, 1}},
      {SoftmaxInferSpmd(x, 0), {-1, 1}},
      {SoftmaxInferSpmdReverse(x, x, -1), {0, -1}},
      {ReductionInferSpmd(x, {0}, true), {-1, 1}},
      {ReshapeInferSpmd(x, {0, 3, 2}), {0, 1, -1}},
      {TransposeInferSpmd(x, {1, 0}), {1, 0}},
      {ConcatInferSpmd({Meta({3, 6}, {-1, -1}), x}, 0), {-1, 1}},
      {EmbeddingInferSpmd(x, w), {0, 1, -1}},
      {LayerNormInferSpmd(x, {}, {}, 1e-5F, 1), {0, -1}},
  };
  for (const auto& [info, mapping] : cases) {
    ASSERT_OK(info.status());
    EXPECT_EQ(info->outputs[0].dims_mapping(), mapping)
        << info->signature.ToString();
  }
}

TEST(SpmdRule, PartialsPassOnlyWhereTheOpIsLinear) {
  ExpectAnswers({
      {"scale", "4[_]+x", R"({"scale":2})", "[_]+x -> [_]+x"},
      {"scale", "4[_]+x", R"({"bias":10})", "[_] -> [_]"},
      {"clip", "4[_]+x", R"({"max":2})", "[_] -> [_]"},
      {"max", "4[_]+x", "", "[_] -> []"},
      {"max", "6[y]+max(x)", "", "[y]+max(x) -> []+max(x*y)"},
      {"add", "4[_]+x;4", "", "[_];[_] -> [_]"},
      {"add", "4[_]+x;4[_]+x", "", "[_]+x;[_]+x -> [_]+x"},
      {"multiply", "4[_]+x;8x4[_,_]+x", "", "[_];[_,_]+x -> [_,_]+x"},
      {"divide", "4;4[_]+x", "", "[_];[_] -> [_]"},
      {"pad", "4[_]+x", R"({"paddings":[1,0],"pad_value":1})", "[_] -> [_]"},
      {"fused_gemm_epilogue", "4x6[_,y];6x9[y,_];9", "",
       "[_,y];[y,_];[_]+y -> [_,_]+y"},
      {"fused_gemm_epilogue", "4x6[_,y];6x9[y,_];9", R"({"activation":"relu"})",
       "[_,_];[_,_];[_] -> [_,_]"},
  });
}

TEST(SpmdRule, KeepsSplitsThatNeedCare) {
  ExpectAnswers({
      {"embedding", "8x16[x,_];50x4[y,_]", "", "[x,_];[y,_] -> [x,_,_]+y"},
      {"cross_entropy_with_softmax", "8x50[x,y];8", "",
       "[x,y];[x] -> [x,y];[x,_]"},
      {"conv2d", "2x3x9x8[_,_,y,x];4x3x3x3", R"({"strides":[2,2]})",
       "[_,_,y,x];[_,_,_,_] -> [_,_,y,x]"},
      {"pool2d", "2x9x8x4[_,y,_,x]", R"({"ksize":2,"data_format":"NHWC"})",
       "[_,y,_,x] -> [_,y,_,x]"},
      {"split", "4x18[_,(3,6:y)]", R"({"axis":1,"num":3})",
       "[_,(3,6:y)] -> [_,y];[_,y];[_,y]"},
      {"relu", "0x1[x,y]", "", "[x,y] -> [x,y]"},
      {"add", "32x1x64;32x16x64[_,x,_]", "", "[_,_,_];[_,x,_] -> [_,x,_]"},
      {"add", "32x1x64;32x16x64", "", "[_,_,_];[_,x,_] -> [_,x,_]", "[_,x,_]"},
      {"elementwise_add", "4x6x5[_,y,_];6", R"({"axis":1})",
       "[_,y,_];[y] -> [_,y,_]"},
      {"batch_norm", "4x6[x,y];6;6", R"({"is_test":true})",
       "[x,y];[y];[y] -> [x,y];[y];[y];[y];[y]"},
      {"einsum", "2x6x6[x,y,_];6x3", R"({"equation":"...ii,ij"})",
       "[x,_,_];[_,_] -> [x,_]"},
      {"core.max", "4[x];4", "", "[x];[x] -> [x]"},
      {"core.cast", "4[x]", R"({"dtype":"int32"})", "[x] -> [x]"},
      {"reduce_prod", "4x6[x,y]", R"({"axes":[1]})", "[x,_] -> [x]"},
  });
}

TEST(SpmdRule, GradientsAreSummedOverWhatTheyLack) {
  ExpectAnswers({
      {"matmul_grad", "2x4x6[x,_,_];1x6x9;2x4x9[x,_,_]", "",
       "[x,_,_];[_,_,_];[x,_,_] -> [x,_,_];[_,_,_]+x"},
      {"linear_v2_grad", "4x6[x,y];6x9[y,_];9;4x9[x,_]", "",
       "[x,y];[y,_];[_];[x,_] -> [x,y];[y,_]+x;[_]+x"},
      {"embedding_grad", "8[x];50x4[y,_];8x4[x,_]", "",
       "[x];[y,_];[x,_] -> [y,_]+x"},
      {"max_grad", "4[x];[]", "", "[_];[] -> [_]"},
      {"relu_grad", "4;4[_]+x", "", "[_];[_]+x -> [_]+x"},
      {"unbind_grad", "2x6;6[y];6", "", "[_,y];[y];[y] -> [_,y]"},
      {"relu_grad", "4;4", "", "[x];[x] -> [x]", "[x]"},
  });
}

TEST(SpmdRule, NamesTheCauseOfBadInput) {
  const Question questions[] = {
      {"Relu", "4", "", "did you mean 'relu'?"},
      {"argmax_grad", "4;[]", "", "argmax has no gradient"},
      {"matmul", "4x6", "", "matmul: it takes the inputs (x y), but got 1"},
      {"matmul", "4x6;none", "", "input 1 cannot be left out"},
      {"matmul", "4x6;5x9", "", "cannot multiply 4x6 by 5x9"},
      {"matmul_grad", "4x6;6x9;4x6", "", "so it must be 4x9"},
      {"bmm", "2x4x6;2x5x9", "", "2x5x9, which does not fit [2, 6, any]"},
      {"add", "4;5", "", "4 and 5 do not broadcast"},
      {"softmax", "4", R"({"axis":1})", "'axis' 1 is outside [-1, 1)"},
      {"softmax", "4", R"({"axsi":0})", "no attribute 'axsi'; it has axis"},
      {"softmax", "4", R"({"axis":"0"})", "'axis' must be an integer"},
      {"reshape", "4x6", R"({"shape":[5,-1]})", "cannot reshape 4x6"},
      {"split", "7", R"({"num":2})", "do not add up"},
      {"tile", "4096x4096", R"({"repeat_times":[99999,99999]})", "output 0"},
      {"relu", "4", "", "output 0 is 4, not 6", "6[x]"},
      {"relu", "4", "", "it has 1 outputs, but got 2", "[x];4"},
  };
  for (const Question& question : questions) {
    EXPECT_TRUE(FailsWith(Ask(question), question.expected));
  }
  const DistMetaTensor elsewhere({4}, {*ProcessMesh::Parse("6"), {0}});
  EXPECT_TRUE(FailsWith(ElementwiseBinaryInferSpmd(Meta({4}, {0}), elsewhere),
                        "different meshes"));
  EXPECT_TRUE(FailsWith(ElementwiseUnaryInferSpmd(Meta({4, 6}, {0, 0})),
                        "input 0: mesh axis 0 is used twice"));
  EXPECT_TRUE(FailsWith(ElementwiseUnaryInferSpmd(Meta({-1}, {0})), "input 0"));
}

// Whatever the inputs, a rule gives an error or layouts that fit them.
bool AnswersSanely(const SpmdRule& rule,
                   const std::vector<DistMetaTensor>& inputs,
                   const ir::Attrs& attrs) {
  const absl::StatusOr<SpmdInfo> info = rule.InferForward(inputs, attrs);
  if (!info.ok()) {
    EXPECT_EQ(info.status().code(), absl::StatusCode::kInvalidArgument);
    return false;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_OK(info->inputs.at(i).verify(inputs[i].shape()));
  }
  for (size_t i = 0; i < info->outputs.size(); ++i) {
    EXPECT_OK(info->outputs[i].verify(info->output_shapes[i]));
  }
  return true;
}

DistMetaTensor RandomlySplit(const Shape& shape, ops::ExampleSource& source) {
  Mapping mapping(shape.size(), -1);
  for (int64_t axis = 0; axis < 2 && !shape.empty(); ++axis) {
    if (source.Bool()) mapping[source.Int(0, std::ssize(shape) - 1)] = axis;
  }
  return Meta(shape, mapping);
}

ir::Attrs OddAttr(ops::ExampleSource& source) {
  const auto number = [&] {
    using Limits = std::numeric_limits<int64_t>;
    return source.Pick<int64_t>(
        {-2, -1, 0, 1, 1, 2, Limits::min(), Limits::max()});
  };
  const char* name = source.Pick(
      {"axis", "axis", "shape", "paddings", "strides", "groups", "k", "num",
       "sections", "repeat_times", "kernel_size", "output_size", "num_classes",
       "pooled_height", "begin_norm_axis", "start_axis", "decrease_axis"});
  if (source.Bool()) return {{name, number()}};
  Ints list(source.Int(0, 4));
  for (int64_t& entry : list) entry = number();
  return {{name, list}};
}

TEST(SpmdRule, SurvivesRandomShapesAndAttributes) {
  ops::ExampleSource source(1);
  for (const std::string& forward : SpmdRule::PaddleNames()) {
    for (const std::string& name : {forward, forward + "_grad"}) {
      SCOPED_TRACE(name);
      const absl::StatusOr<SpmdRule> rule = SpmdRule::Find(name);
      for (int trial = 0; rule.ok() && trial < 150; ++trial) {
        std::vector<DistMetaTensor> inputs(source.Int(0, 1 + trial % 5));
        Shape shape = source.RandomShape(0, 5);
        for (DistMetaTensor& input : inputs) {
          if (source.OneIn(3)) shape = source.RandomShape(0, 4);
          if (!source.OneIn(8)) input = RandomlySplit(shape, source);
        }
        AnswersSanely(*rule, inputs,
                      source.Bool() ? OddAttr(source) : ir::Attrs());
      }
    }
  }
}

TEST(SpmdRule, EveryCoreOpHasARule) {
  ops::ExampleSource source(2);
  for (const ops::OpDef* def : ops::AllOps()) {
    if (def->type == "constant" || def->type.ends_with("_grad")) continue;
    SCOPED_TRACE(def->type);
    ASSERT_OK_AND_ASSIGN(const SpmdRule rule,
                         SpmdRule::Find("core." + def->type));
    const auto gradient = SpmdRule::Find("core." + def->type + "_grad");
    for (int trial = 0; trial < 10; ++trial) {
      const ops::OpExample example = def->example(source);
      std::vector<DistMetaTensor> inputs;
      for (const Tensor& input : example.inputs) {
        inputs.push_back(RandomlySplit(input.shape(), source));
      }
      if (inputs.empty()) continue;
      ASSERT_TRUE(AnswersSanely(rule, inputs, example.attrs));
      if (!gradient.ok()) continue;
      const Shape result =
          rule.InferForward(inputs, example.attrs)->output_shapes[0];
      inputs.push_back(RandomlySplit(result, source));
      EXPECT_TRUE(AnswersSanely(*gradient, inputs, example.attrs));
    }
  }
}

}  // namespace
}  // namespace regatta
