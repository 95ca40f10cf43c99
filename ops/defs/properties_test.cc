// Checks what each op claims against what its `evaluate` does.

#include "ops/defs/properties.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <set>
#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/queries.h"
#include "ops/defs/registry.h"
#include "ops/defs/testing/examples.h"

namespace regatta::ops {
namespace {

constexpr int kSeeds = 60;

using Numbers = std::vector<double>;
using Claim = std::function<bool(const std::string&, const OpExample&)>;

bool Holds(const std::string& type, const Claim& claim) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    if (!claim(type, DrawExample(type, seed))) return false;
  }
  return true;
}

// `claim` holds for each op that makes it, and not for `counterexample`.
void ExpectClaim(const std::function<bool(const OpProperties&)>& is_made,
                 const Claim& claim, const std::string& counterexample) {
  int made = 0;
  for (const OpDef* def : AllOps()) {
    if (!is_made(def->properties)) continue;
    ++made;
    EXPECT_TRUE(Holds(def->type, claim)) << def->type;
  }
  EXPECT_GT(made, 0);
  EXPECT_FALSE(Holds(counterexample, claim));
}

Tensor Result(const std::string& type, const OpExample& use) {
  return RunOp(type, use).value()[0];
}

Tensor Map(const Tensor& x, const std::function<double(double)>& map) {
  Numbers numbers = x.ToDoubles();
  for (double& number : numbers) number = map(number);
  return Tensor::FromDoubles(x.type(), numbers);
}

OpExample MapFloats(OpExample use, const std::function<double(double)>& map) {
  for (Tensor& x : use.inputs) {
    if (IsFloat(x.dtype())) x = Map(x, map);
  }
  return use;
}

bool AreClose(const Tensor& a, const Tensor& b, double tolerance) {
  return std::ranges::equal(
      a.ToDoubles(), b.ToDoubles(), [&](double x, double y) {
        return x == y || std::abs(x - y) <= tolerance * (1 + std::abs(x));
      });
}

bool HasAllElementsOf(const Tensor& whole, const Tensor& part) {
  const Numbers all = whole.ToDoubles();
  const std::set<double> set(all.begin(), all.end());
  return std::ranges::all_of(part.ToDoubles(),
                             [&](double x) { return set.contains(x); });
}

TEST(PropertiesTest, AnAliasKeepsItsBytes) {
  ExpectClaim([](const OpProperties& op) { return op.kind == OpKind::kAlias; },
              [](const std::string& type, const OpExample& use) {
                return Result(type, use).ToDoubles() ==
                       use.inputs[0].ToDoubles();
              },
              "transpose");
}

TEST(PropertiesTest, ViewsAndGathersOnlyPickElements) {
  ExpectClaim(
      [](const OpProperties& op) {
        return op.kind == OpKind::kView || op.kind == OpKind::kGather;
      },
      [](const std::string& type, const OpExample& use) {
        return HasAllElementsOf(use.inputs[0], Result(type, use));
      },
      "pad");
}

TEST(PropertiesTest, AJoinHoldsEachOperand) {
  ExpectClaim([](const OpProperties& op) { return op.kind == OpKind::kJoin; },
              [](const std::string& type, const OpExample& use) {
                const Tensor result = Result(type, use);
                return std::ranges::all_of(use.inputs, [&](const Tensor& x) {
                  return HasAllElementsOf(result, x);
                });
              },
              "slice");
}

bool WorksOnSingleElements(const std::string& type, const OpExample& use) {
  const Tensor result = Result(type, use);
  std::vector<Numbers> operands;
  for (const Tensor& x : use.inputs) {
    operands.push_back(
        Result("broadcast", {{x}, {{"shape", result.shape()}}}).ToDoubles());
  }
  const Numbers expected = result.ToDoubles();
  for (size_t i = 0; i < expected.size(); ++i) {
    OpExample one = use;
    for (size_t k = 0; k < operands.size(); ++k) {
      one.inputs[k] = Tensor::Full(
          {use.inputs[k].dtype(), Shape(result.rank(), 1)}, operands[k][i]);
    }
    if (Result(type, one).ToDoubles()[0] != expected[i]) return false;
  }
  return true;
}

TEST(PropertiesTest, ElementwiseOpsReadOnlyTheirPlace) {
  ExpectClaim(
      [](const OpProperties& op) {
        return op.kind == OpKind::kElementwise || op.kind == OpKind::kCast;
      },
      WorksOnSingleElements, "softmax");
}

TEST(PropertiesTest, AReductionMayGoAxisByAxis) {
  for (const OpDef* def : AllOps()) {
    if (def->properties.kind != OpKind::kReduction) continue;
    EXPECT_TRUE(Holds(def->type, [](const std::string& type,
                                    const OpExample& use) {
      Tensor x = use.inputs[0];
      for (const int64_t axis : use.attrs.IntList("axes")) {
        x = Result(type, {{x}, {{"axes", Ints{axis}}, {"keep_dims", true}}});
      }
      return AreClose(x, Result(type, use), 1e-5);
    })) << def->type;
  }
}

TEST(PropertiesTest, MonotonicOpsNeverFall) {
  ExampleSource source(0);
  ExpectClaim([](const OpProperties& op) { return op.is_monotonic; },
              [&](const std::string& type, const OpExample& use) {
                const OpExample raised = MapFloats(
                    use, [&](double x) { return source.Bool() ? x + 1 : x; });
                return std::ranges::equal(Result(type, use).ToDoubles(),
                                          Result(type, raised).ToDoubles(),
                                          std::less_equal());
              },
              "sub");
}

TEST(PropertiesTest, RegularOpsHaveAFiniteSlopeAtZero) {
  ExpectClaim(
      [](const OpProperties& op) { return op.is_regular; },
      [](const std::string& type, const OpExample& use) {
        const auto at = [&](double x) {
          return Result(type, MapFloats(use, [x](double) { return x; }));
        };
        return !IsFloat(at(0).dtype()) || AreClose(at(0), at(1e-9), 1e-6);
      },
      "sqrt");
}

TEST(PropertiesTest, SmoothOpsKeepAnErrorSmall) {
  ExpectClaim(
      [](const OpProperties& op) {
        return op.sensitivity == Sensitivity::kSmooth;
      },
      [](const std::string& type, const OpExample& use) {
        const OpExample off =
            MapFloats(use, [](double x) { return x * (1 - 1e-6); });
        return AreClose(Result(type, use), Result(type, off), 1e-3);
      },
      "floor");
}

TEST(PropertiesTest, PeriodicOpsRepeat) {
  ExpectClaim(
      [](const OpProperties& op) {
        return op.sensitivity == Sensitivity::kPeriodic;
      },
      [](const std::string& type, const OpExample& use) {
        const OpExample turned =
            MapFloats(use, [](double x) { return x + 2 * std::numbers::pi; });
        return AreClose(Result(type, use), Result(type, turned), 1e-5);
      },
      "tanh");
}

// Zero is no divisor, and 99 is no index of any example.
TEST(PropertiesTest, OpsFailExactlyAsTheySay) {
  for (const OpDef* def : AllOps()) {
    const auto survives = [&](double number) {
      return Holds(def->type, [number](const std::string& type, OpExample use) {
        for (Tensor& x : use.inputs) {
          if (x.dtype() != DataType::kBool) x = Tensor::Full(x.type(), number);
        }
        return RunOp(type, use).ok();
      });
    };
    const Failure failure = def->properties.failure;
    if (failure == Failure::kUnknown) continue;
    EXPECT_EQ(survives(0), failure != Failure::kDivisionByZero) << def->type;
    EXPECT_EQ(survives(99), failure != Failure::kIndexOutOfRange) << def->type;
  }
}

TEST(PropertiesTest, ARegisteredOpPromisesNothingAndNeverFuses) {
  const OpDef& relu = *FindOp("relu");
  OpDef own{.type = "own",
            .infer = relu.infer,
            .evaluate = relu.evaluate,
            .example = relu.example};
  ASSERT_OK(RegisterOp(own));
  EXPECT_EQ(PropertiesOf("own").precision, Precision::kFloat32);
  EXPECT_EQ(PropertiesOf("own").failure, Failure::kUnknown);

  own.type = "own_elementwise";
  own.properties = relu.properties;
  ASSERT_OK(RegisterOp(own));
  EXPECT_EQ(PropertiesOf(own.type).precision, Precision::kFollows);
  ir::Function function;
  const TensorType type{DataType::kFloat32, {4}};
  const ir::ValueId x = function.AddValue(type);
  function.AddOp({own.type, {x}}, {type});
  function.AddOp({"relu", {x}}, {type});
  EXPECT_EQ(FusionTraits(function, function.ops[0]).role, ir::Role::kOpaque);
  EXPECT_EQ(FusionTraits(function, function.ops[1]).role, ir::Role::kCompute);
}

}  // namespace
}  // namespace regatta::ops
