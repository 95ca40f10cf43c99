// Expected values are worked out by hand, or by the plain ops that attention
// stands for.

#include "ops/defs/attention.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string>
#include <string_view>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/testing/examples.h"

namespace regatta::ops {
namespace {

using enum DataType;
using Numbers = std::vector<double>;
using Operands = AttentionOperands<Tensor>;

constexpr double kInf = std::numeric_limits<double>::infinity();

Tensor Make(DataType dtype, const Shape& shape, const Numbers& values) {
  return Tensor::FromDoubles({dtype, shape}, values);
}

absl::StatusOr<std::vector<Tensor>> Attend(
    const Operands& in, ir::Attrs attrs, std::string_view type = kAttentionOp) {
  if (!attrs.Has("scale")) attrs.Set("scale", 0.5);
  const std::vector<Tensor> inputs = in.Pack(attrs);
  return RunOp(type, {inputs, attrs});
}

// Three queries on four keys with equal scores. Each value marks its own key.
Operands Level(Operands in) {
  in.q = Tensor::Full({kFloat32, {1, 3, 1, 1}}, 1);
  in.k = Tensor::Full({kFloat32, {1, 4, 1, 1}}, 0);
  in.v = Make(kFloat32, {1, 4, 1, 4},
              {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1});
  return in;
}

// The keys that each query sees.
std::string Seen(const Operands& in, const ir::Attrs& attrs = {}) {
  std::string seen;
  for (const double p : Attend(Level(in), attrs).value()[0].ToDoubles()) {
    if (seen.size() % 5 == 4) seen += ' ';
    seen += p == 0 ? '.' : 'x';
  }
  return seen;
}

TEST(AttentionTest, MasksHideWhatTheySay) {
  EXPECT_EQ(Seen({}), "xxxx xxxx xxxx");
  EXPECT_EQ(Seen({}, {{"causal", true}}), "x... xx.. xxx.");
  EXPECT_EQ(Seen({}, {{"causal", true}, {"query_offset", 1}, {"window", 2}}),
            "xx.. .xx. ..xx");
  EXPECT_EQ(Seen({}, {{"causal", true}, {"key_offset", 1}}), ".... x... xx..");
  EXPECT_EQ(Seen({}, {{"window", 2}}), "xx.. xxx. .xxx");
  EXPECT_EQ(Seen({.bias = Make(kFloat32, {1, 1, 1, 4}, {0, -kInf, -5, 0})}),
            "x.xx x.xx x.xx");
  EXPECT_EQ(Seen({.mask = Make(kBool, {1, 1, 3, 1}, {1, 0, 1}),
                  .key_mask = Make(kBool, {1, 4}, {0, 1, 1, 1})}),
            ".xxx .... .xxx");
  EXPECT_EQ(Seen({.query_documents = Make(kInt32, {1, 3}, {7, 8, 9}),
                  .key_documents = Make(kInt64, {1, 4}, {7, 8, 8, 7})}),
            "x..x .xx. ....");
  EXPECT_EQ(Seen({.query_positions = Make(kInt32, {1, 3}, {-1, 9, 4}),
                  .key_positions = Make(kInt32, {1, 4}, {5, 0, 4, 10})},
                 {{"causal", true}}),
            ".... xxx. .xx.");
  EXPECT_EQ(Seen({.hidden_rows = Make(kInt32, {1, 1, 4, 4},
                                      {0, 1, 2, 3, 1, 3, 0, 0,  //
                                       2, 2, 3, 9, 0, 0, 0, 2})}),
            ".xx. x.x. ..xx");
}

TEST(AttentionTest, GivesTheLogSumExpAndZerosForNoKey) {
  ASSERT_OK_AND_ASSIGN(
      const auto results,
      Attend(Level({}), {{"causal", true}, {"key_offset", 1}}));
  EXPECT_EQ(results[0].ToDoubles(),
            Numbers({0, 0, 0, 0, 1, 0, 0, 0, 0.5, 0.5, 0, 0}));
  EXPECT_EQ(results[1].ToDoubles(),
            Numbers({-kInf, 0, std::numbers::ln2_v<float>}));
}

TEST(AttentionTest, ARowThatABiasSwallowsIsLevelInBothPasses) {
  Operands in = Level({.bias = Tensor::Full({kFloat32, {1, 1, 1, 1}}, -1e9)});
  ASSERT_OK_AND_ASSIGN(const auto results, Attend(in, {}));
  EXPECT_EQ(results[0].ToDoubles(), Numbers(12, 0.25));
  in.g = Tensor::Full(results[0].type(), 1);
  in.log_sum_exp = results[1];
  in.delta = Tensor::Full(results[1].type(), 1);
  in.log_remainder = results[2];
  ASSERT_OK_AND_ASSIGN(const auto gradients, Attend(in, {}, kAttentionGradOp));
  for (const double x : gradients[2].ToDoubles()) EXPECT_NEAR(x, 0.75, 1e-6);
}

TEST(AttentionTest, IsThePlainOpsWithGroupsABiasAndDropout) {
  const auto run = [](const char* type, const std::vector<Tensor>& inputs,
                      const ir::Attrs& attrs = {}) {
    return RunOp(type, {inputs, attrs}).value()[0];
  };
  const auto swap = [&](const Tensor& x) {
    return run("transpose", {x}, {{"perm", Ints{0, 2, 1, 3}}});
  };
  const auto repeat = [&](const Tensor& x) {
    return swap(
        run("gather", {x, Make(kInt32, {4}, {0, 0, 1, 1})}, {{"axis", 2}}));
  };
  const auto number = [](double x) { return Tensor::Full({kFloat32, {}}, x); };
  ExampleSource source(1);
  const auto counters = [&](int64_t count) {
    return source.Data({kInt64, {count}}, 0, 1e6);
  };
  const Operands in{.q = source.Data({kFloat32, {2, 5, 4, 3}}),
                    .k = source.Data({kFloat32, {2, 6, 2, 3}}),
                    .v = source.Data({kFloat32, {2, 6, 2, 7}}),
                    .bias = source.Data({kFloat32, {1, 4, 5, 6}}),
                    .batch_counters = counters(2),
                    .head_counters = counters(4),
                    .query_counters = counters(5),
                    .key_counters = counters(6)};
  Tensor x =
      run("matmul", {swap(*in.q), repeat(*in.k)}, {{"transpose_b", true}});
  x = run("add", {run("mul", {x, number(0.5)}), *in.bias});
  x = run("div", {run("softmax", {x}, {{"axis", 3}}), number(0.75)});
  const Tensor draws = run("random_uniform",
                           {*in.batch_counters, *in.head_counters,
                            *in.query_counters, *in.key_counters},
                           {{"seed", 9}, {"dtype", kFloat32}});
  x = run("select", {run("less_equal", {number(0.25), draws}), x, number(0)});
  const Numbers expected = swap(run("matmul", {x, repeat(*in.v)})).ToDoubles();
  const Numbers found =
      Attend(in, {{"dropout", 0.25}, {"seed", 9}}).value()[0].ToDoubles();
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_NEAR(found[i], expected[i], 1e-5);
  }
}

TEST(AttentionTest, FlopsCountOnlyThePairsThatAreSeen) {
  for (int trial = 0; trial < 2 * 5 * 13; ++trial) {
    const ir::Attrs attrs = {{"scale", 1},
                             {"causal", trial % 2},
                             {"window", trial % 5},
                             {"key_offset", 2},
                             {"query_offset", trial % 13 - 4}};
    const Operands in = Level({});
    const int64_t pairs = std::ranges::count(Seen({}, attrs), 'x');
    const std::vector<TensorType> types = TypesOf({*in.q, *in.k, *in.v});
    EXPECT_EQ(FindOp(kAttentionOp)->flops({types, {}, attrs}), 2 * 5 * pairs);
    EXPECT_EQ(FindOp(kAttentionGradOp)->flops({types, {}, attrs}),
              2 * 11 * pairs);
  }
}

TEST(AttentionTest, RefusesBadOperands) {
  const auto refuses = [](const Operands& in, const ir::Attrs& attrs,
                          const char* message) {
    return FailsWith(Attend(in, attrs).status(), message);
  };
  EXPECT_TRUE(refuses(Level({}), {{"dropout", 0.5}}, "four counters"));
  EXPECT_TRUE(refuses(Level({}), {{"window", -1}}, "'window' cannot be -1"));
  EXPECT_TRUE(refuses(Level({.key_mask = Tensor::Full({kBool, {1, 3}}, 1)}), {},
                      "the keys' mask must fit the shape 1x4, not 1x3"));
  EXPECT_TRUE(refuses(Level({.bias = Tensor::Full({kBool, {1, 1, 1, 1}}, 1)}),
                      {}, "the bias cannot be bool"));
  Operands in = Level({});
  in.k = in.v = Tensor::Full({kFloat32, {1, 4, 2, 1}}, 0);
  EXPECT_TRUE(refuses(in, {}, "1 query heads cannot share 2 key heads"));
}

}  // namespace
}  // namespace regatta::ops
