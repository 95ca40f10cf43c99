#include "ops/optimizer/optimizer.h"

#include <cmath>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/optimizer/schedule.h"
#include "ops/passes/builder.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

// A weight that starts at 1, after steps with the gradients 3 and -1 and a rate
// of 0.1.
double WeightAfterTwoSteps(const OptimizerOptions& options) {
  const TensorType scalar{DataType::kFloat64, {}};
  std::vector<double> state(1 + OptimizerSlots(options).size());
  state[0] = 1;
  for (const int step : {0, 1}) {
    ir::Function function;
    Builder builder(function);
    const auto constants = [&](const std::vector<double>& numbers) {
      std::vector<ir::ValueId> values;
      for (const double number : numbers)
        values.push_back(builder.Scalar(scalar.dtype, number));
      return values;
    };
    const double gradient = step == 0 ? 3 : -1;
    const std::vector<ir::ValueId> held = constants(state);
    for (const ir::ValueId result : EmitUpdate(
             builder, options,
             constants(UpdateScalars(options, step, 0.1, std::abs(gradient))),
             held[0], constants({gradient})[0],
             absl::MakeSpan(held).subspan(1))) {
      function.outputs.push_back({"", result});
    }
    EXPECT_OK(builder.status());
    const std::vector<Tensor> results = Evaluate(function, {}).value();
    EXPECT_EQ(results.size(), state.size());
    for (size_t i = 0; i < state.size(); ++i)
      state[i] = results[i].ToDoubles()[0];
  }
  return state[0];
}

TEST(OptimizerTest, FollowsTheTextbookFormulas) {
  using enum OptimizerKind;
  // With both betas 0.5, the corrected moments are 3 and 9, and then 1/3 and
  // 11/3. Epsilon is added to the corrected root.
  const double first = 0.1 * 3 / (3 + 0.25);
  const double second = 0.1 / 3 / (std::sqrt(11.0 / 3) + 0.25);
  const struct {
    OptimizerOptions options;
    double weight;
  } cases[] = {
      {{.kind = kSgd}, 0.8},
      {{.kind = kSgd, .weight_decay = 1}, 0.6 - 0.1 * (-1 + 0.6)},
      // Only the first gradient is clipped, and not its decay.
      {{.kind = kSgd, .weight_decay = 1, .clip_norm = 2},
       0.7 - 0.1 * (-1 + 0.7)},
      {{.kind = kMomentum}, 0.7 - 0.1 * (0.9 * 3 - 1)},
      {{.kind = kAdam, .beta1 = 0.5, .beta2 = 0.5, .epsilon = 0.25},
       1 - first - second},
      {{.kind = kAdamW,
        .beta1 = 0.5,
        .beta2 = 0.5,
        .epsilon = 0.25,
        .weight_decay = 2},
       (0.8 - first) * 0.8 - second},
  };
  for (const auto& [options, weight] : cases) {
    EXPECT_NEAR(WeightAfterTwoSteps(options), weight, 1e-12)
        << OptimizerName(options.kind);
  }
}

TEST(OptimizerTest, RefusesNumbersOutOfRange) {
  EXPECT_OK(
      CheckOptimizer(DefaultOptimizer(ParseOptimizerKind("AdamW").value())));
  EXPECT_TRUE(FailsWith(ParseOptimizerKind("lion"), "sgd, momentum"));
  EXPECT_TRUE(FailsWith(CheckOptimizer({.beta2 = 1}), "beta2"));
  EXPECT_TRUE(FailsWith(CheckOptimizer({.epsilon = 0}), "epsilon"));
  EXPECT_TRUE(FailsWith(CheckOptimizer({.clip_norm = NAN}), "clipping"));
  EXPECT_TRUE(FailsWith(CheckSchedule({.rate = -1}), "learning rate"));
  EXPECT_TRUE(FailsWith(CheckSchedule({.rate = 1, .min_rate = 2}), "lowest"));
}

TEST(ScheduleTest, RisesFallsAndStays) {
  const RateSchedule schedule{
      .rate = 5, .warmup_steps = 2, .decay_steps = 3, .min_rate = 1};
  const double rates[] = {0, 2.5, 5, 4, 2, 1, 1};
  for (int step = 0; step < std::ssize(rates); ++step) {
    EXPECT_NEAR(RateAt(schedule, step), rates[step], 1e-12) << step;
  }
  EXPECT_EQ(RateAt({.rate = 5, .warmup_steps = 2}, 100), 5);
}

TEST(ScheduleTest, FallsInAStraightLine) {
  const RateSchedule schedule{.rate = 6,
                              .warmup_steps = 2,
                              .decay_steps = 3,
                              .decay = RateSchedule::Decay::kLinear};
  const double rates[] = {0, 3, 6, 4, 2, 0, 0};
  for (int step = 0; step < std::ssize(rates); ++step) {
    EXPECT_NEAR(RateAt(schedule, step), rates[step], 1e-12) << step;
  }
}

TEST(OptimizerTest, RefusesAFieldThatItWouldIgnore) {
  const auto check = [](OptimizerKind kind, std::string_view given) {
    return CheckFieldsAreRead(
        kind, [&](std::string_view field) { return field == given; });
  };
  EXPECT_TRUE(FailsWith(check(OptimizerKind::kAdam, "momentum"),
                        "--momentum needs --optimizer=momentum"));
  EXPECT_TRUE(FailsWith(
      check(OptimizerKind::kSgd, "beta2"),
      "--beta1, --beta2 and --epsilon need --optimizer=adam or adamw"));
  EXPECT_OK(check(OptimizerKind::kAdamW, "epsilon"));
  EXPECT_OK(check(OptimizerKind::kSgd, "weight_decay"));
  EXPECT_EQ(OptimizerNames(), "sgd, momentum, adam or adamw");
}

}  // namespace
}  // namespace regatta::ops
