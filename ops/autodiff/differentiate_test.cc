#include "ops/autodiff/differentiate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"
#include "ops/passes/builder.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/verify.h"

namespace regatta::ops {
namespace {

using ir::ValueId;
constexpr DataType kDouble = DataType::kFloat64;

// A loss being built, with its parameters' values.
struct Case {
  ValueId Parameter(const Tensor& value, bool trainable = true) {
    const std::string name = "p" + std::to_string(weights.size());
    module.function.parameters.push_back(
        {name, module.function.AddValue(value.type())});
    if (trainable) module.trainable.insert(name);
    weights.push_back(value);
    return module.function.parameters.back().value;
  }

  ValueId Random(const Shape& shape) {
    return Parameter(Jittered(source.Data({kDouble, shape})));
  }

  // Away from ties and kinks, which lie on multiples of 1/8.
  Tensor Jittered(const Tensor& tensor) {
    std::vector<double> values = tensor.ToDoubles();
    for (double& value : values) {
      value = value * 0.9 + static_cast<double>(source.Int(100, 99999)) * 1e-7;
    }
    return Tensor::FromDoubles({kDouble, tensor.shape()}, values);
  }

  ValueId Sum(ValueId x) {
    Ints axes;
    for (int axis = 0; axis < builder.RankOf(x); ++axis) axes.push_back(axis);
    return builder.Emit("reduce_sum", {x}, {{"axes", axes}});
  }

  // The loss weighs each element of `x` differently.
  void Finish(ValueId x) {
    const ValueId weighs = builder.Constant(source.Data(builder.TypeOf(x)));
    module.function.outputs = {{"loss", Sum(builder.Emit("mul", {x, weighs}))}};
  }

  double Loss() const {
    return Evaluate(module.function, {}, weights).value()[0].ToDoubles()[0];
  }

  std::vector<std::vector<double>> Gradients() const {
    const GradientGraph backward = Differentiate(module).value();
    EXPECT_OK(Verify(backward.function));
    const auto values = EvaluateAllValues(backward.function, {}, weights);
    std::vector<std::vector<double>> found;
    for (const ir::Binding& parameter : module.function.parameters) {
      const ValueId id = backward.gradients[parameter.value];
      found.push_back(id == ir::kNoValue ? std::vector<double>()
                                         : values.value()[id].ToDoubles());
    }
    return found;
  }

  // Along a random direction for each parameter.
  void ExpectFiniteDifferences() {
    ASSERT_OK(builder.status());
    ASSERT_OK(Differentiate(module).status());
    constexpr double kStep = 1e-7;
    const auto gradients = Gradients();
    for (size_t index = 0; index < weights.size(); ++index) {
      if (gradients[index].empty()) continue;
      const Tensor start = weights[index];
      const auto direction = source.Data(start.type(), -1, 1).ToDoubles();
      const auto loss_at = [&](double step) {
        std::vector<double> moved = start.ToDoubles();
        for (size_t i = 0; i < moved.size(); ++i)
          moved[i] += step * direction[i];
        weights[index] = Tensor::FromDoubles(start.type(), moved);
        return Loss();
      };
      const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      const double noise = 1e-7 * std::abs(loss_at(0));
      double found = 0;
      for (size_t i = 0; i < direction.size(); ++i) {
        found += direction[i] * gradients[index][i];
      }
      EXPECT_NEAR(found, slope, 1e-5 * (1 + std::abs(slope)) + noise)
          << "parameter " << index;
    }
  }

  std::multiset<std::string> BackwardOps() const {
    const GradientGraph backward = Differentiate(module).value();
    std::multiset<std::string> types;
    for (size_t i = backward.num_forward_ops; i < backward.function.ops.size();
         ++i) {
      types.insert(backward.function.ops[i].type);
    }
    return types;
  }

  ir::Module module;
  Builder builder{module.function};
  std::vector<Tensor> weights;
  ExampleSource source{1};
};

Tensor Doubles(const std::vector<double>& values) {
  return Tensor::FromDoubles({kDouble, {std::ssize(values)}}, values);
}

// Why an op from floats to floats has no gradient, or null.
const char* ReasonForNone(const std::string& type) {
  if (type.ends_with("_grad")) return "there are no second derivatives";
  if (type == ir::kStopGradientOp) return "that is its purpose";
  if (type == "logits_max") return "it only shifts exponentials";
  if (type.ends_with("_nms") || type == "viterbi" || type == "cache_write")
    return "it only decodes";
  return nullptr;
}

// The op on its example, with floats as `dtype`. False if none pass through it.
bool BuildExample(const OpDef& def, int seed, DataType dtype, Case& use) {
  use.source = ExampleSource(seed);
  OpExample example = def.example(use.source);
  if (def.type == "cast") example.attrs.Set("dtype", dtype);
  ir::ValueIds operands;
  for (const Tensor& input : example.inputs) {
    const bool is_float = IsFloat(input.dtype());
    const ValueId id =
        use.Parameter(is_float ? use.Jittered(input) : input, is_float);
    operands.push_back(
        is_float ? use.builder.Emit("cast", {id}, {{"dtype", dtype}}) : id);
  }
  const ValueId result = use.builder.Emit(def.type, operands, example.attrs);
  if (use.module.trainable.empty() ||
      !IsFloat(use.builder.DataTypeOf(result))) {
    return false;
  }
  use.Finish(use.builder.Emit("cast", {result}, {{"dtype", kDouble}}));
  return true;
}

TEST(DifferentiateTest, EveryOpMatchesFiniteDifferences) {
  for (const OpDef* def : AllOps()) {
    const char* reason = ReasonForNone(def->type);
    EXPECT_FALSE(reason != nullptr && def->gradient) << def->type;
    for (int seed = 0; seed < 80 && reason == nullptr; ++seed) {
      SCOPED_TRACE(testing::Message() << def->type << ", seed " << seed);
      Case use;
      if (def->type == "is_nan" || !BuildExample(*def, seed, kDouble, use)) {
        continue;
      }
      ASSERT_TRUE(def->gradient);
      // A maximum over nothing is not finite.
      if (std::abs(use.Loss()) < 1e100) use.ExpectFiniteDifferences();
    }
  }
}

TEST(DifferentiateTest, EveryRuleWorksInSixteenBits) {
  for (const OpDef* def : AllOps()) {
    for (int seed = 0; seed < 12 && def->gradient; ++seed) {
      SCOPED_TRACE(testing::Message() << def->type << ", seed " << seed);
      const DataType half = seed % 2 ? DataType::kFloat16 : DataType::kBFloat16;
      Case narrow;
      Case wide;
      if (!BuildExample(*def, seed, half, narrow)) continue;
      BuildExample(*def, seed, kDouble, wide);
      ASSERT_OK(Differentiate(narrow.module).status());
      for (Tensor& weight : wide.weights) {
        if (!IsFloat(weight.dtype())) continue;
        for (const DataType dtype : {half, kDouble}) {
          weight = EvaluateOp("cast", {weight}, {{"dtype", dtype}}).value()[0];
        }
      }
      const auto found = narrow.Gradients();
      const auto expected = wide.Gradients();
      for (size_t p = 0; p < expected.size(); ++p) {
        double scale = 4;  // Of the result's gradient.
        for (const double x : expected[p]) scale = std::max(scale, std::abs(x));
        for (size_t i = 0; i < expected[p].size() && scale < 6e4; ++i) {
          ASSERT_NEAR(found[p][i], expected[p][i], scale / 16);
        }
      }
    }
  }
}

TEST(DifferentiateTest, SlicesOfOneValueGiveOneConcat) {
  Case use;
  const ValueId qkv = use.Random({2, 12});
  const auto part = [&](int64_t start) {
    return use.builder.Emit("slice", {qkv},
                            {{"starts", Ints{0, start}},
                             {"sizes", Ints{2, 4}},
                             {"steps", Ints{1, 1}}});
  };
  const ValueId qk = use.builder.Emit("mul", {part(0), part(4)});
  use.Finish(use.builder.Emit("mul", {qk, part(8)}));
  use.ExpectFiniteDifferences();
  EXPECT_EQ(use.BackwardOps().count("concat"), 1U);
  EXPECT_EQ(use.BackwardOps().count("add"), 0U);
  // Overlapping slices, and a reader of the whole.
  const ValueId overlap = use.builder.Emit("mul", {part(1), part(3)});
  use.Finish(use.builder.Emit("concat", {qk, overlap, qkv}, {{"axis", 1}}));
  use.ExpectFiniteDifferences();
}

TEST(DifferentiateTest, ASharedWeightTakesOneProduct) {
  Case use;
  use.Finish(
      use.builder.Emit("matmul", {use.Random({2, 3, 4}), use.Random({4, 5})}));
  const auto types = use.BackwardOps();
  EXPECT_EQ(types.count("matmul_weight_grad"), 1U);
  EXPECT_EQ(types.count("reduce_sum") + types.count("reshape"), 0U);
}

TEST(DifferentiateTest, AGatedSwishKeepsOnlyItsOperands) {
  Case use;
  Builder& b = use.builder;
  const ValueId x = use.Random({3, 4});
  const ValueId gate = b.Emit("matmul", {x, use.Random({4, 5})});
  const ValueId up = b.Emit("matmul", {x, use.Random({4, 5})});
  const ValueId sigmoid = b.Emit("sigmoid", {gate});
  const ValueId swish = b.Emit("mul", {gate, sigmoid});
  use.Finish(b.Emit("mul", {swish, up}));
  use.ExpectFiniteDifferences();
  const ir::Function function = Differentiate(use.module).value().function;
  EXPECT_EQ(function.UseCounts()[sigmoid], 1);
  EXPECT_EQ(function.UseCounts()[swish], 1);
  EXPECT_EQ(use.BackwardOps().count("sigmoid"), 1U);
}

TEST(DifferentiateTest, BatchNormFollowsItsOwnStatistics) {
  Case use;
  Builder& b = use.builder;
  const ValueId x = use.Random({3, 2, 4});
  const auto mean_of = [&](ValueId value) {
    return b.Emit("mul", {b.Emit("reduce_sum", {value}, {{"axes", Ints{0, 2}}}),
                          b.Scalar(kDouble, 1.0 / 12)});
  };
  const ValueId mean = mean_of(x);
  const ValueId centred =
      b.Emit("sub", {x, b.Emit("reshape", {mean}, {{"shape", Ints{2, 1}}})});
  use.Finish(b.Emit("batch_norm",
                    {x, use.Random({2}), use.Random({2}), mean,
                     mean_of(b.Emit("mul", {centred, centred}))},
                    {{"epsilon", 1e-5}, {"batch_statistics", true}}));
  use.ExpectFiniteDifferences();
  EXPECT_LE(use.BackwardOps().count("reduce_sum"), 2U);
}

TEST(DifferentiateTest, StopsAtStopGradientAndAtFrozenWeights) {
  Case use;
  Builder& b = use.builder;
  const ValueId x = use.Parameter(Doubles({3}));
  const ValueId frozen = use.Parameter(Doubles({5}), false);
  const ValueId cut_off = use.Parameter(Doubles({7}));
  const ValueId fixed =
      b.Emit(ir::kStopGradientOp, {b.Emit("mul", {x, cut_off})});
  use.module.function.outputs = {
      {"loss", use.Sum(b.Emit("mul", {b.Emit("mul", {x, frozen}), fixed}))}};
  EXPECT_EQ(use.Gradients(),
            (std::vector<std::vector<double>>{{105}, {}, {0}}));
}

TEST(DifferentiateTest, AProductWithZeros) {
  Case use;
  const ValueId x =
      use.Parameter(Tensor::FromDoubles({kDouble, {2, 3}}, {0, 2, 3, 0, 0, 3}));
  use.module.function.outputs = {
      {"loss",
       use.Sum(use.builder.Emit("reduce_prod", {x}, {{"axes", Ints{1}}}))}};
  EXPECT_EQ(use.Gradients()[0], (std::vector<double>{6, 0, 0, 0, 0, 0}));
}

// A region that applies `type` to its second input.
std::shared_ptr<const ir::Function> Branch(const char* type) {
  auto region = std::make_shared<ir::Function>();
  region->inputs = {{"", region->AddValue({DataType::kBool, {1}})},
                    {"", region->AddValue({kDouble, {1}})}};
  region->outputs = {{"", Builder(*region).Emit(type, {1})}};
  return region;
}

TEST(DifferentiateTest, ABranchNotTakenAddsNothing) {
  for (const auto& [value, slope] :
       std::map<double, double>{{-4, -1}, {0, -1}, {4, 0.25}}) {
    Case use;
    const ValueId x = use.Parameter(Doubles({value}));
    const ValueId positive =
        use.builder.Emit("less", {use.builder.Scalar(kDouble, 0), x});
    const ValueId y =
        use.module.function.AddOp({.type = "if",
                                   .inputs = {positive, x},
                                   .regions = {Branch("sqrt"), Branch("neg")}},
                                  {TensorType{kDouble, {1}}})[0];
    use.module.function.outputs = {{"loss", use.Sum(y)}};
    EXPECT_EQ(use.Gradients()[0], std::vector<double>{slope});
  }
}

TEST(DifferentiateTest, RefusesALoopByName) {
  Case use;
  const ValueId x = use.Parameter(Doubles({1}));
  const ValueId y = use.module.function.AddOp(
      {.type = "while",
       .inputs = {use.builder.Scalar(DataType::kBool, 0), x},
       .origin = std::make_shared<ir::Origin>(ir::Origin{"while", "tmp_7"}),
       .regions = {Branch("neg")}},
      {TensorType{DataType::kBool, {}}, TensorType{kDouble, {1}}})[1];
  use.module.function.outputs = {{"loss", use.Sum(y)}};
  EXPECT_TRUE(FailsWith(Differentiate(use.module).status(), "while 'tmp_7'"));
}

TEST(DifferentiateTest, SaysWhereEachBackwardOpComesFrom) {
  Case use;
  const ValueId x = use.Random({3});
  const ValueId y = use.builder.Emit("tanh", {x});
  use.Finish(use.builder.Emit("mul", {y, x}));
  ASSERT_OK_AND_ASSIGN(const GradientGraph module,
                       Differentiate(use.module, 2));
  ASSERT_EQ(module.forward_ops.size(), module.function.ops.size());
  EXPECT_TRUE(
      std::is_sorted(module.forward_ops.rbegin(),
                     module.forward_ops.rend() - module.num_forward_ops));
  EXPECT_EQ(module.forward_ops.back(), 0);
  EXPECT_EQ(module.function.ops.back().type, "add");
  EXPECT_EQ(module.primals[module.gradients[x]], x);
  EXPECT_EQ(module.primals[module.gradients[y]], y);
}

}  // namespace
}  // namespace regatta::ops
