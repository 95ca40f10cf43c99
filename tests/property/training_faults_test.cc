// Training steps in which a plan's parts could disagree. The
// expected values are plain arithmetic, or are those of one device.

#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/plan_file/restore.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ir/core/control_flow.h"
#include "ops/defs/example.h"
#include "ops/passes/builder.h"
#include "runtime/step/testing/training_problem.h"

namespace regatta {
namespace {

using ir::ValueId;
using ir::ValueIds;
using Doubles = std::vector<double>;

ValueId Sum(ops::Builder& builder, ValueId value) {
  Ints axes(builder.RankOf(value));
  std::iota(axes.begin(), axes.end(), 0);
  return builder.Emit("reduce_sum", {value}, {{"axes", axes}});
}

// One step of SGD with a learning rate of 1.
class TrainingFaultTest : public testing::Test {
 protected:
  using Branch = std::function<ValueIds(ops::Builder&, const ValueIds&)>;

  ir::Function& function() { return problem_.module.function; }

  ValueId Input(const std::string& name, const Shape& shape,
                const Doubles& values, DataType dtype = DataType::kFloat32) {
    problem_.inputs.push_back(Tensor::FromDoubles({dtype, shape}, values));
    const ValueId value = function().AddValue({dtype, shape});
    return function().inputs.emplace_back(name, value).value;
  }
  ValueId Weight(const std::string& name, const Shape& shape,
                 const Doubles& values) {
    const TensorType type{DataType::kFloat32, shape};
    problem_.weights[name] = Tensor::FromDoubles(type, values);
    problem_.module.trainable.insert(name);
    const ValueId value = function().AddValue(type);
    return function().parameters.emplace_back(name, value).value;
  }
  ValueId Op(std::string_view type, const ValueIds& inputs,
             ir::Attrs attrs = {}) {
    return builder_.Emit(type, inputs, std::move(attrs));
  }
  void Loss(ValueId value) {
    ASSERT_OK(builder_.status());
    function().outputs = {{"loss", value}};
  }

  // Both sides are `branch`, and an input chooses between them.
  ValueIds If(ValueIds operands, const Branch& branch) {
    return If(Input("p", {}, {1}, DataType::kBool), std::move(operands), branch,
              branch);
  }
  ValueIds If(ValueId predicate, ValueIds operands, const Branch& then,
              const Branch& otherwise) {
    operands.insert(operands.begin(), predicate);
    const auto first = RegionOf(then, operands);
    std::vector<TensorType> types;
    types.reserve(first->outputs.size());
    for (const ir::Binding& output : first->outputs) {
      types.push_back(first->TypeOf(output.value));
    }
    return function().AddOp({.type = std::string(ir::kIfOp),
                             .inputs = operands,
                             .regions = {first, RegionOf(otherwise, operands)}},
                            types);
  }
  // The sum of w * log(x) if `predicate` holds, and else 0.
  ValueId WeightedLogsIf(ValueId predicate, ValueId w, ValueId x) {
    return If(
        predicate, {w, x},
        [](ops::Builder& inner, const ValueIds& in) {
          const ValueId logs = inner.Emit("log", {in[1]});
          return ValueIds{Sum(inner, inner.Emit("mul", {in[0], logs}))};
        },
        [](ops::Builder& inner, const ValueIds& in) {
          return ValueIds{inner.ScalarLike(in[0], 0)};
        })[0];
  }

  std::shared_ptr<ir::Function> RegionOf(const Branch& branch,
                                         const ValueIds& operands) {
    auto region = std::make_shared<ir::Function>();
    ValueIds inputs;
    for (const ValueId operand : operands) {
      inputs.push_back(region->AddValue(function().TypeOf(operand)));
      region->inputs.push_back({"", inputs.back()});
    }
    inputs.erase(inputs.begin());
    ops::Builder inner(*region);
    const ValueIds results = branch(inner, inputs);
    EXPECT_OK(inner.status());
    for (const ValueId result : results)
      region->outputs.push_back({"", result});
    return region;
  }

  TrainingProblem problem_;
  ops::Builder builder_{problem_.module.function};
};

TEST_F(TrainingFaultTest, ABranchsGradientReadsItsOperandsAsTheyAreHeld) {
  // The gradient cuts a split dimension in halves, as of a fused weight.
  const ValueId joined =
      If({Weight("a", {2}, {0, 0}), Weight("b", {2}, {0, 0})},
         [](ops::Builder& inner, const ValueIds& in) {
           return ValueIds{inner.Emit("concat", in, {{"axis", 0}})};
         })[0];
  Loss(Sum(builder_, Op("mul", {joined, Input("c", {4}, {1, 2, 3, 4})})));
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, On("2", "c=[x]")));
  EXPECT_EQ(trained.weights["a"], (Doubles{-1, -2}));
  EXPECT_EQ(trained.weights["b"], (Doubles{-3, -4}));
}

TEST_F(TrainingFaultTest, MicrobatchesSpreadASumOverAllRows) {
  const ValueId x = Input("x", {4}, {1, 2, 3, 4});
  const ValueId sum = Sum(builder_, Op("mul", {x, Weight("w", {1}, {1})}));
  const ValueId spread =
      Op("broadcast", {Op("stop_gradient", {sum})}, {{"shape", Ints{4}}});
  // (10 * 10) * 10w
  Loss(Op("mul", {Sum(builder_, Op("mul", {spread, x})), sum}));
  ASSERT_OK_AND_ASSIGN(Trained trained,
                       Train(problem_, On("1", "", {.microbatches = 2})));
  EXPECT_EQ(trained.steps[0].loss, 1000);
  EXPECT_EQ(trained.weights["w"], Doubles{1 - 1000});
}

TEST_F(TrainingFaultTest, MicrobatchesAwaitABranchsSecondResult) {
  const ValueIds results =
      If({Input("x", {2}, {1, 3}), Weight("w", {1}, {2})},
         [](ops::Builder& inner, const ValueIds& in) {
           const ValueId rows = inner.Emit("mul", in);
           return ValueIds{rows, Sum(inner, inner.Emit("mul", {rows, rows}))};
         });
  const ValueId count = Sum(builder_, Op("stop_gradient", {results[0]}));
  // 10w^2 / 8
  Loss(Op("div", {results[1], count}));
  ASSERT_OK_AND_ASSIGN(Trained trained,
                       Train(problem_, On("1", "", {.microbatches = 2})));
  EXPECT_EQ(trained.steps[0].loss, 5);
  EXPECT_EQ(trained.weights["w"], Doubles{2 - 5});
}

TEST_F(TrainingFaultTest, ABranchThatWeightsRuleOutHasNoGradient) {
  const ValueId x = Input("x", {4}, {0, 1, -1, 4});
  const ValueId w = Weight("w", {}, {2});
  const ValueId is_negative = Op("less", {w, builder_.ScalarLike(w, 0)});
  Loss(Op("add", {WeightedLogsIf(is_negative, w, x),
                  Sum(builder_, Op("mul", {w, x}))}));
  for (const int64_t count : {1, 2}) {
    ASSERT_OK_AND_ASSIGN(Trained trained,
                         Train(problem_, On("1", "", {.microbatches = count})));
    EXPECT_EQ(trained.steps[0].loss, 8);
    EXPECT_EQ(trained.weights["w"], Doubles{2 - 4});
  }
}

TEST_F(TrainingFaultTest, ABranchThatTheWholeBatchRulesOutHasNoGradient) {
  const ValueId x = Input("x", {4}, {0, 1, -1, 4});
  const ValueId w = Weight("w", {}, {2});
  const ValueId sum = Sum(builder_, Op("stop_gradient", {Op("mul", {w, x})}));
  Loss(WeightedLogsIf(Op("less", {builder_.ScalarLike(w, 10), sum}), w, x));
  const auto expect = [&](double loss, double weight) {
    for (const int64_t count : {1, 2}) {
      ASSERT_OK_AND_ASSIGN(
          Trained trained,
          Train(problem_, On("1", "", {.microbatches = count})));
      EXPECT_NEAR(trained.steps[0].loss, loss, 1e-5);
      EXPECT_NEAR(trained.weights["w"][0], weight, 1e-5);
    }
  };
  expect(0, 2);
  problem_.inputs[0] =
      Tensor::FromDoubles({DataType::kFloat32, {4}}, {1, 2, 3, 4});
  expect(2 * std::log(24), 2 - std::log(24));
}

TEST_F(TrainingFaultTest, AStageRepeatsNoOpThatNeedsAnothersWeight) {
  const ValueId first =
      Op("mul", {Input("x", {2}, {3, 4}), Weight("a", {1}, {2})});
  function().activations.push_back({"first", first});
  // (3 + 4) * a * b
  Loss(Sum(builder_, Op("mul", {first, Weight("b", {1}, {5})})));
  ASSERT_OK_AND_ASSIGN(
      Trained trained,
      Train(problem_,
            On("2", "", {.stage_axis = "x", .chunk_ends = {"first"}})));
  EXPECT_EQ(trained.weights["a"], Doubles{2 - 35});
  EXPECT_EQ(trained.weights["b"], Doubles{5 - 14});
}

TEST_F(TrainingFaultTest, APipelineMayBeCutAfterAnyOp) {
  ops::ExampleSource random(1);
  const auto numbers = [&](const Shape& shape) {
    return random.Data({DataType::kFloat32, shape}, -1, 1).ToDoubles();
  };
  const auto weight = [&](const Shape& shape) {
    return Weight(std::to_string(problem_.weights.size()), shape,
                  numbers(shape));
  };
  ValueId x = Input("x", {8, 4}, numbers({8, 4}));
  const ValueId gate = Op("exp", {weight({4})});
  for (int layer = 0; layer < 2; ++layer) {
    ValueId y = Op("tanh", {Op("matmul", {x, weight({4, 4})})});
    y = Op("add", {Op("mul", {y, weight({4})}), weight({4})});
    y = Op("mul", {y, Op("sigmoid", {Op("mul", {y, gate})})});
    x = Op("add", {x, y});
  }
  Loss(Op("sqrt", {Sum(builder_, Op("mul", {x, x}))}));
  ASSERT_OK_AND_ASSIGN(Trained serial, Train(problem_, On("1")));

  ASSERT_OK_AND_ASSIGN(
      StepPlan plan,
      PropagateStep(
          problem_.module,
          On("2x2", "", {.stage_axis = "x", .microbatches = 2, .zero = 1})));
  for (size_t cut = 1; cut < plan.op_chunks.size(); ++cut) {
    SCOPED_TRACE(cut);
    for (size_t op = 0; op < plan.op_chunks.size(); ++op) {
      plan.op_chunks[op] = op < cut ? 0 : 1;
      plan.recomputed[op] = random.OneIn(3);
    }
    ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, plan));
    for (const auto& [name, expected] : serial.weights) {
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_NEAR(trained.weights[name][i], expected[i], 1e-5) << name;
      }
    }
  }
}

TEST_F(TrainingFaultTest, AStoredPlanMayCutAModelThatHasOneLayer) {
  const ValueId first =
      Op("mul", {Input("x", {1}, {3}), Weight("a", {1}, {1})});
  function().activations.push_back({"first", first});
  Loss(Sum(builder_, Op("mul", {first, Weight("b", {1}, {2})})));
  const PlanFile stored{
      .loss = ops::LossOptions(),
      .request = {
          .mesh = On("2").mesh, .stage_axis = "x", .chunk_ends = {"first"}}};
  ASSERT_OK_AND_ASSIGN(const StepPlan plan,
                       RestorePlan(problem_.module, stored));
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, plan));
  EXPECT_EQ(trained.weights["a"], Doubles{1 - 6});
  EXPECT_EQ(trained.weights["b"], Doubles{2 - 3});
}

}  // namespace
}  // namespace regatta
