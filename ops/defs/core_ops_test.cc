// Expected values are worked out from the definitions. Those for NaN, rounding,
// casts and division agree with Paddle 3.3 on x86.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/testing/examples.h"

namespace regatta::ops {
namespace {

using enum DataType;
using Values = std::initializer_list<double>;
using Operands = std::initializer_list<Tensor>;
using Entries = std::initializer_list<ir::Attrs::Entry>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kPi = std::numbers::pi;
constexpr double kLn2 = std::numbers::ln2;
constexpr double kMin32 = -0x1p31;
constexpr double kMin64 = -0x1p63;

// Without a shape, a vector.
template <DataType kType>
Tensor Make(Values values, std::initializer_list<int64_t> shape = {-1}) {
  TensorType type{kType, shape};
  if (type.shape == Shape{-1}) type.shape = {std::ssize(values)};
  return Tensor::FromDoubles(type, values);
}
Tensor F(Values v) { return Make<kFloat32>(v); }
Tensor I(Values v) { return Make<kInt32>(v); }
Tensor L(Values v) { return Make<kInt64>(v); }
Tensor B(Values v) { return Make<kBool>(v); }
Tensor U(Values v) { return Make<kUInt8>(v); }

// Holds 0, 1, 2 and so on.
Tensor Iota(const Shape& shape) {
  Tensor tensor({kFloat32, shape});
  for (int i = 0; i < tensor.num_elements(); ++i) tensor.data<float>()[i] = i;
  return tensor;
}

void Expect(const char* type, Operands inputs, Entries attrs,
            const Tensor& expected, int result = 0) {
  SCOPED_TRACE(std::string(type) + " " + ir::Attrs(attrs).ToString());
  ASSERT_OK_AND_ASSIGN(const auto results, RunOp(type, {inputs, attrs}));
  ASSERT_EQ(results[result].type().ToString(), expected.type().ToString());
  if (!IsFloat(expected.dtype())) {
    EXPECT_EQ(results[result].ToInts(), expected.ToInts());
    return;
  }
  const std::vector<double> got = results[result].ToDoubles();
  const std::vector<double> wanted = expected.ToDoubles();
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(wanted[i])) continue;
    EXPECT_FLOAT_EQ(got[i], wanted[i]) << "at " << i;
  }
}

void ExpectRefused(const char* type, Operands inputs, Entries attrs,
                   const char* message) {
  const absl::Status status = RunOp(type, {inputs, attrs}).status();
  EXPECT_TRUE(FailsWith(status, message)) << type;
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << type;
}

TEST(CoreOpsTest, FloatFunctions) {
  struct Case {
    const char* type;
    double x;
    double y;
  };
  constexpr Case kCases[] = {
      {"exp", kLn2, 2},
      {"expm1", 1e-20, 1e-20},
      {"log", 2, kLn2},
      {"log", 0, -kInf},
      {"log1p", 1, kLn2},
      {"sqrt", 9, 3},
      {"sqrt", -1, kNan},
      {"rsqrt", 4, 0.5},
      {"sin", kPi / 6, 0.5},
      {"cos", kPi / 3, 0.5},
      {"tan", kPi / 4, 1},
      {"asin", 0.5, kPi / 6},
      {"acos", 0.5, kPi / 3},
      {"atan", 1, kPi / 4},
      {"tanh", kLn2, 0.6},
      {"erf", 1, 0.8427007929},
      {"sigmoid", kLn2, 2. / 3},
      {"sigmoid", -1000, 0},
      {"gelu", 1, 0.8413447461},
      {"floor", -1.5, -2},
      {"ceil", -1.5, -1},
      {"trunc", -1.75, -1},
      {"round", 2.5, 2},
      {"round", -3.5, -4},
      {"sign", kNan, kNan},
      {"sign", -0.25, -1},
      {"relu", kNan, 0},
      {"relu", 2, 2},
      {"abs", -2, 2},
      {"neg", 2, -2},
  };
  for (const Case& c : kCases) Expect(c.type, {F({c.x})}, {}, F({c.y}));
  Expect("gelu", {F({1})}, {{"approximate", true}}, F({0.8411919906}));
  Expect("is_nan", {F({kNan, kInf})}, {}, B({1, 0}));
  Expect("atan2", {F({1}), F({-1})}, {}, F({0.75 * kPi}));
}

TEST(CoreOpsTest, IntegersWrapAndStayExact) {
  Expect("neg", {L({kMin64, 3})}, {}, L({kMin64, -3}));
  Expect("abs", {I({kMin32, -3})}, {}, I({kMin32, 3}));
  Expect("add", {U({200}), U({100})}, {}, U({44}));
  Expect("sub", {I({kMin32}), I({1})}, {}, I({-kMin32 - 1}));
  Expect("mul", {L({0x1p62}), L({2})}, {}, L({kMin64}));
  Expect("pow", {L({2, -1, 1, 0, 3}), L({-1, -3, -2, 0, 4})}, {},
         L({0, -1, 1, 1, 81}));
  const Tensor odd = Tensor::FromInts({kInt64, {1}}, {(int64_t{1} << 60) + 1});
  Expect("floor", {odd}, {}, odd);
  Expect("less", {L({0x1p60}), odd}, {}, B({1}));
  Expect("pad", {L({})},
         {{"before", Ints{1}}, {"after", Ints{0}}, {"value", odd.ToInts()[0]}},
         odd);
}

TEST(CoreOpsTest, Casts) {
  const Tensor x = F({kNan, -1.5, 300, 0x1p40, -kInf, 0});
  Expect("cast", {x}, {{"dtype", kInt32}},
         I({kMin32, -1, 300, kMin32, kMin32, 0}));
  Expect("cast", {x}, {{"dtype", kInt64}},
         L({kMin64, -1, 300, 0x1p40, kMin64, 0}));
  Expect("cast", {x}, {{"dtype", kUInt8}}, U({0, 255, 44, 0, 0, 0}));
  Expect("cast", {x}, {{"dtype", kBool}}, B({1, 1, 1, 1, 1, 0}));
}

TEST(CoreOpsTest, Division) {
  const Tensor a = L({7, -7, 7, -7, kMin64});
  const Tensor b = L({2, 2, -2, -2, -1});
  Expect("div", {a, b}, {}, L({3, -3, -3, 3, kMin64}));
  Expect("floor_div", {a, b}, {}, L({3, -4, -4, 3, kMin64}));
  Expect("mod", {a, b}, {}, L({1, 1, -1, -1, 0}));
  const Tensor x = F({7.5, -7.5, 7.5, 1, 1, 0, -1});
  const Tensor y = F({2, 2, -2, 0.1, 0, 0, kInf});
  Expect("floor_div", {x, y}, {}, F({3, -4, -4, 9, kInf, kNan, -1}));
  Expect("mod", {x, y}, {},
         F({1.5, 0.5, -0.5, 0.09999998659, kNan, kNan, kInf}));
  for (const char* type : {"div", "floor_div", "mod"}) {
    ExpectRefused(type, {I({1, 2}), I({1, 0})}, {}, "division by zero");
  }
}

TEST(CoreOpsTest, LogicAndComparison) {
  Expect("not", {B({0, 1})}, {}, B({1, 0}));
  Expect("not", {I({0, 5})}, {}, I({-1, -6}));
  Expect("and", {I({6}), I({3})}, {}, I({2}));
  Expect("or", {I({6}), I({3})}, {}, I({7}));
  Expect("xor", {B({1, 1}), B({0, 1})}, {}, B({1, 0}));
  const Tensor a = F({kNan, 1, 1, 1});
  const Tensor b = F({1, kNan, 1, 2});
  Expect("max", {a, b}, {}, F({kNan, kNan, 1, 2}));
  Expect("min", {a, b}, {}, F({kNan, kNan, 1, 1}));
  Expect("equal", {a, b}, {}, B({0, 0, 1, 0}));
  Expect("less", {a, b}, {}, B({0, 0, 0, 1}));
  Expect("less_equal", {a, b}, {}, B({0, 0, 1, 1}));
}

TEST(CoreOpsTest, Broadcasting) {
  Expect("sub", {Iota({2, 1, 2}), Iota({3, 1})}, {},
         Make<kFloat32>({0, 1, -1, 0, -2, -1, 2, 3, 1, 2, 0, 1}, {2, 3, 2}));
  Expect("select", {Make<kBool>({1, 0}, {2, 1}), F({1, 2}), F({9})}, {},
         Make<kFloat32>({1, 2, 9, 9}, {2, 2}));
  Expect("broadcast", {Iota({2, 1})}, {{"shape", Ints{1, 2, 2}}},
         Make<kFloat32>({0, 0, 1, 1}, {1, 2, 2}));
}

TEST(CoreOpsTest, Movement) {
  Expect("constant", {}, {{"value", I({4, 5})}}, I({4, 5}));
  Expect("reshape", {Iota({2, 3})}, {{"shape", Ints{6}}}, Iota({6}));
  Expect("transpose", {Iota({2, 2, 3})}, {{"perm", Ints{2, 0, 1}}},
         Make<kFloat32>({0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}, {3, 2, 2}));
  Expect("slice", {Iota({3, 5})},
         {{"starts", Ints{1, 1}}, {"sizes", Ints{2, 2}}, {"steps", Ints{1, 3}}},
         Make<kFloat32>({6, 9, 11, 14}, {2, 2}));
  Expect("concat", {Iota({2, 1}), Iota({2, 0}), Iota({2, 2})}, {{"axis", 1}},
         Make<kFloat32>({0, 0, 1, 1, 2, 3}, {2, 3}));
  Expect("pad", {Iota({1, 2})},
         {{"before", Ints{1, 0}}, {"after", Ints{0, 1}}, {"value", 7.0}},
         Make<kFloat32>({7, 7, 7, 0, 1, 7}, {2, 3}));
}

TEST(CoreOpsTest, Reductions) {
  const ir::Attrs::Entry first = {"axes", Ints{0}};
  Expect("reduce_sum", {Iota({2, 3, 2})}, {{"axes", Ints{2, 0}}},
         F({14, 22, 30}));
  Expect("reduce_prod", {Iota({2, 3})}, {first}, F({0, 4, 10}));
  Expect("reduce_min", {Iota({2, 3})}, {{"axes", Ints{1}}, {"keep_dims", true}},
         Make<kFloat32>({0, 3}, {2, 1}));
  Expect("reduce_max", {F({1, kNan, 3})}, {first}, Make<kFloat32>({kNan}, {}));
  Expect("reduce_sum", {Iota({0, 1})}, {first}, F({0}));
  Expect("reduce_prod", {Iota({0, 1})}, {first}, F({1}));
  Expect("reduce_max", {Iota({0, 1})}, {first}, F({-kInf}));
  Expect("reduce_max", {I({})}, {first}, Make<kInt32>({kMin32}, {}));
  Expect("reduce_min", {B({})}, {first}, Make<kBool>({1}, {}));
  // A float32 running sum would be 1% too high.
  Expect("reduce_sum", {Tensor::Full({kFloat32, {1000000, 1}}, 0.1)}, {first},
         F({1e5}));
}

TEST(CoreOpsTest, Scans) {
  const Tensor x = Make<kFloat32>({1, 5, kNan, 5, 3, 2}, {3, 2});
  Expect("arg_max", {x}, {{"axis", 0}}, L({2, 0}));
  Expect("arg_min", {x}, {{"axis", 1}}, L({0, 1, 1}));
  Expect("top_k", {x}, {{"axis", 0}, {"k", 2}},
         Make<kFloat32>({kNan, 5, 3, 5}, {2, 2}));
  Expect("top_k", {x}, {{"axis", 0}, {"k", 3}, {"smallest", true}},
         Make<kInt64>({0, 2, 2, 0, 1, 1}, {3, 2}), 1);
  Expect("cumsum", {Iota({3, 2})}, {{"axis", 0}},
         Make<kFloat32>({0, 1, 2, 4, 6, 9}, {3, 2}));
  Expect("cumsum", {I({1, 2, 4})},
         {{"axis", 0}, {"exclusive", true}, {"reverse", true}}, I({6, 4, 0}));
}

TEST(CoreOpsTest, Gathers) {
  Expect("gather", {Iota({3, 2}), Make<kInt32>({2, 0}, {2, 1})}, {{"axis", 0}},
         Make<kFloat32>({4, 5, 0, 1}, {2, 1, 2}));
  Expect("gather", {Iota({2, 3}), Make<kInt64>({-1}, {})},
         {{"axis", 1}, {"from_end", true}}, F({2, 5}));
  Expect("gather", {F({7, 8}), L({0, 3, 2, 4})},
         {{"axis", 0}, {"offset", 2}, {"extent", 5}}, F({0, 8, 7, 0}));
  Expect("gather_elements", {Iota({3, 2}), Make<kInt64>({2, 1, 0, 2}, {2, 2})},
         {{"axis", 0}}, Make<kFloat32>({4, 3, 0, 5}, {2, 2}));
  ExpectRefused("gather", {Iota({3}), L({3})}, {{"axis", 0}},
                "index 3 is out of range for an axis of size 3");
  ExpectRefused("gather", {Iota({3}), L({-1})}, {{"axis", 0}}, "index -1");
  ExpectRefused("gather", {Iota({0}), L({5})}, {{"axis", 0}, {"extent", 5}},
                "index 5");
}

TEST(CoreOpsTest, Scatters) {
  const auto expect = [](const char* mode, Values expected) {
    Expect("scatter", {F({3, 4}), L({1, 1}), F({5, 2})},
           {{"axis", 0}, {"mode", mode}}, F(expected));
  };
  expect("overwrite", {3, 2});
  expect("add", {3, 11});
  expect("mul", {3, 40});
  expect("max", {3, 5});
  expect("min", {3, 2});
  Expect("scatter_elements",
         {Iota({2, 2}), Make<kInt32>({1, 0}, {2, 1}),
          Make<kFloat32>({8, 9}, {2, 1})},
         {{"axis", 1}, {"mode", "overwrite"}},
         Make<kFloat32>({0, 8, 9, 3}, {2, 2}));
}

TEST(CoreOpsTest, Matmul) {
  Expect("matmul", {Iota({2, 3}), Iota({3, 2})}, {},
         Make<kFloat32>({10, 13, 28, 40}, {2, 2}));
  Expect("matmul", {Iota({3, 2}), Iota({2, 3})},
         {{"transpose_a", true}, {"transpose_b", true}},
         Make<kFloat32>({10, 28, 13, 40}, {2, 2}));
  Expect("matmul", {Iota({2, 1, 1, 2}), Iota({3, 2, 1})}, {},
         Make<kFloat32>({1, 3, 5, 3, 13, 23}, {2, 3, 1, 1}));
  Expect("matmul", {Iota({1, 0}), Iota({0, 1})}, {}, Iota({1, 1}));
  EXPECT_EQ(
      FindOp("matmul")->flops({{{kFloat32, {2, 4, 3}}, {kFloat32, {4, 5}}},
                               {{kFloat32, {2, 3, 5}}},
                               {{"transpose_a", true}}}),
      2 * 2 * 3 * 4 * 5);
}

TEST(CoreOpsTest, Norms) {
  Expect("softmax", {Make<kFloat32>({0, 1000, kLn2, -kInf}, {2, 2})},
         {{"axis", 0}}, Make<kFloat32>({1. / 3, 1, 2. / 3, 0}, {2, 2}));
  Expect("layer_norm",
         {Make<kFloat32>({1, 3, 1e6 + 2, 1e6}, {2, 2}), F({2, 4}), F({10, 20})},
         {{"begin_axis", 1}, {"epsilon", 3.0}},
         Make<kFloat32>({9, 22, 11, 18}, {2, 2}));
  Expect("batch_norm",
         {Iota({1, 2, 2}), F({2, 6}), F({10, 20}), F({1, 2}), F({3, 8})},
         {{"epsilon", 1.0}}, Make<kFloat32>({9, 10, 20, 22}, {1, 2, 2}));
}

TEST(CoreOpsTest, RandomNumbersDependOnSeedAndCounterAlone) {
  const auto draw = [](int seed, Operands positions) {
    return RunOp("random_uniform",
                 {positions, {{"seed", seed}, {"dtype", kFloat32}}})
        .value()[0]
        .ToDoubles();
  };
  EXPECT_EQ(draw(1, {L({0, 3}), L({1, 2})}), draw(1, {L({1, 2, 4, 5})}));
  EXPECT_NE(draw(1, {L({0, 1})}), draw(2, {L({0, 1})}));

  constexpr int kCount = 40000;
  const std::vector<double> numbers = draw(
      0, {Tensor::FromDoubles({kInt64, {kCount}}, Iota({kCount}).ToDoubles())});
  ASSERT_GE(std::ranges::min(numbers), 0);
  ASSERT_LT(std::ranges::max(numbers), 1);
  // Pairs of neighbours fill a 4x4 grid evenly: 1250 each, give or take 34.
  std::vector<int> cells(16);
  for (int i = 0; i < kCount; i += 2) {
    ++cells[4 * static_cast<int>(4 * numbers[i]) +
            static_cast<int>(4 * numbers[i + 1])];
  }
  for (int count : cells) EXPECT_NEAR(count, 1250, 4 * 34);
}

// The attributes for a shard of an op whose operands are vectors.
std::string Localized(const char* type, Operands inputs, const ir::Attrs& attrs,
                      int64_t size, int64_t offset, int64_t result_size) {
  const OpDef& def = *FindOp(type);
  const std::vector<TensorType> whole = TypesOf(inputs);
  std::vector<TensorType> shard = whole;
  shard[0].shape = {size};
  ir::Attrs local = attrs;
  def.localize(
      {whole, def.infer(whole, attrs).value(), attrs},
      {shard, {{kFloat32, {result_size}}}, {}, {Ints{offset}, Ints{0}}}, local);
  return local.ToString();
}

TEST(CoreOpsTest, LocalizesOffsets) {
  // The last of three blocks of 4, of which the shard has 3 elements each.
  EXPECT_EQ(
      Localized("slice", {Iota({12})},
                {{"starts", Ints{8}}, {"sizes", Ints{4}}, {"steps", Ints{1}}},
                9, 0, 3),
      "sizes=[3], starts=[6], steps=[1]");
  EXPECT_EQ(Localized("gather", {Iota({5}), L({0})}, {{"axis", 0}}, 2, 3, 1),
            "axis=0, extent=5, offset=3");
  EXPECT_EQ(Localized("gather", {Iota({5}), L({0})}, {{"axis", 0}}, 5, 0, 1),
            "axis=0");
}

TEST(CoreOpsTest, RefusesBadOperands) {
  const Tensor x = Iota({2, 3});
  ExpectRefused("add", {x}, {}, "takes 2 operands, not 1");
  ExpectRefused("add", {x, I({1})}, {}, "differ in dtype");
  ExpectRefused("add", {x, Iota({2})}, {}, "2x3 and 2 do not broadcast");
  ExpectRefused("add", {B({1}), B({1})}, {}, "not bool");
  ExpectRefused("exp", {I({1})}, {}, "takes a float, not int32");
  ExpectRefused("select", {x, x, x}, {}, "the condition must be bool");
  ExpectRefused("matmul", {x, x}, {}, "2x3 by 2x3: the inner sizes differ");
  ExpectRefused("concat", {x, Iota({3})}, {{"axis", 1}}, "cannot join");
  ExpectRefused("arg_max", {F({})}, {{"axis", 0}}, "is empty");
  ExpectRefused("gather", {x, x}, {{"axis", 0}}, "indices of int32 or int64");
  ExpectRefused("gather_elements", {x, L({0})}, {{"axis", 1}}, "must match");
  ExpectRefused("scatter", {x, L({0}), x}, {{"axis", 0}, {"mode", "add"}},
                "the updates must have shape 1x3");
  ExpectRefused("layer_norm", {x, x, x}, {{"begin_axis", 1}, {"epsilon", 0.1}},
                "the scale must have shape 3");
}

TEST(CoreOpsTest, RefusesBadAttributes) {
  const Tensor x = Iota({2, 3});
  ExpectRefused("softmax", {x}, {}, "needs the attribute 'axis'");
  ExpectRefused("softmax", {x}, {{"axis", -1}}, "has no axis -1");
  ExpectRefused("reduce_sum", {x}, {{"axes", 1}}, "must be a list");
  ExpectRefused("reduce_sum", {x}, {{"axes", Ints{1}}, {"keepdim", true}},
                "has no attribute 'keepdim'");
  ExpectRefused("transpose", {x}, {{"perm", Ints{1, 1}}}, "given twice");
  ExpectRefused("reshape", {x}, {{"shape", Ints{4}}}, "reshape 2x3 to 4");
  ExpectRefused("reshape", {x}, {{"shape", Ints{-2, -3}}}, "negative");
  ExpectRefused("broadcast", {x}, {{"shape", Ints{1, 3}}}, "cannot broadcast");
  ExpectRefused("broadcast", {x}, {{"shape", Ints{kMaxElements, 2, 3}}},
                "limit");
  ExpectRefused("slice", {Iota({5})},
                {{"starts", Ints{1}}, {"sizes", Ints{3}}, {"steps", Ints{2}}},
                "does not have 3 elements from 1 in steps of 2");
  ExpectRefused("top_k", {x}, {{"axis", 0}, {"k", 3}}, "3 of 2 elements");
  ExpectRefused("cast", {x}, {{"dtype", 256}}, "256 is not a dtype");
}

}  // namespace
}  // namespace regatta::ops
