#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/partition/rank_program.h"
#include "framework/base/data_type.h"
#include "framework/base/tensor.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ir/core/function.h"
#include "ir/passes/print.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"
#include "ops/passes/evaluate.h"
#include "paddle2cinn/cpu/kernel_cache.h"
#include "paddle2cinn/fusion/fuse.h"
#include "paddle2cinn/fusion/region_desc.h"
#include "paddle2cinn/lower/lower.h"
#include "runtime/cpu/testing/random_program.h"
#include "runtime/cpu/testing/test_program.h"

namespace regatta {
namespace {

constexpr DataType kFloat = DataType::kFloat32;

testing::AssertionResult AreClose(const Tensor& actual,
                                  const Tensor& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.type() != expected.type() || !IsFloat(actual.dtype())) {
    return testing::AssertionFailure()
           << expected.type().ToString() << " differs";
  }
  const double tolerance = actual.dtype() == kFloat ? 1e-6 : 1e-14;
  const std::vector<double> a = actual.ToDoubles();
  const std::vector<double> b = expected.ToDoubles();
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) ||
        std::abs(a[i] - b[i]) / std::max(std::abs(b[i]), 0.01) <= tolerance) {
      continue;
    }
    return testing::AssertionFailure()
           << "element " << i << " is " << a[i] << ", not " << b[i];
  }
  return testing::AssertionSuccess();
}

// Either both fail, or both give the same outputs.
void ExpectFusedEqualsUnfused(const TestProgram& program) {
  const auto expected = ops::Evaluate(program.function, program.inputs);
  const auto actual = program.RunFused();
  ASSERT_EQ(actual.status().code(), expected.status().code())
      << actual.status() << "\n"
      << ir::ToText(program.function);
  for (size_t i = 0; expected.ok() && i < expected->size(); ++i) {
    ASSERT_TRUE(AreClose((*actual)[i], (*expected)[i]))
        << "in output " << i << " of\n"
        << ir::ToText(program.function);
  }
}

TestProgram OneOp(const std::string& type, const std::vector<Tensor>& inputs,
                  const ir::Attrs& attrs = {}) {
  TestProgram program;
  ir::ValueIds operands;
  for (const Tensor& input : inputs) operands.push_back(program.Input(input));
  program.Output(program.Add(type, operands, attrs));
  return program;
}

// REGATTA_TEST_PROGRAMS asks for a longer search.
TEST(Fusion, RandomProgramsMatchTheReference) {
  const char* asked = std::getenv("REGATTA_TEST_PROGRAMS");
  const uint64_t count = asked ? std::strtoull(asked, nullptr, 10) : 200;
  for (uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    ExpectFusedEqualsUnfused(RandomProgram(seed));
  }
}

TEST(Fusion, EveryFusibleOpMatchesItsDefinition) {
  std::set<std::string> fused;
  for (const ops::OpDef* def : ops::AllOps()) {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      SCOPED_TRACE(absl::StrCat(def->type, " with seed ", seed));
      ops::ExampleSource source(seed);
      ops::OpExample example = def->example(source);
      const TestProgram program =
          OneOp(def->type, example.inputs, example.attrs);
      if (!std::ranges::any_of(program.Fused().ops, cinn::FusedRegion))
        continue;
      fused.insert(def->type);
      ExpectFusedEqualsUnfused(program);
      // The order of a sum or product decides whether it overflows.
      if (def->type == "reduce_sum" || def->type == "reduce_prod") continue;
      for (Tensor& input : example.inputs) AddSpecialValues(source, input);
      ExpectFusedEqualsUnfused(program);
    }
  }
  EXPECT_GE(fused.size(), 55);
}

TEST(Fusion, HalvesConvertAndComputeAsTheirDefinitions) {
  ops::ExampleSource source(0);
  for (const DataType half : {DataType::kFloat16, DataType::kBFloat16}) {
    Tensor all({half, {65536}});
    std::iota(all.data<uint16_t>(), all.data<uint16_t>() + 65536, 0);
    ExpectFusedEqualsUnfused(OneOp("cast", {all}, {{"dtype", kFloat}}));
    Tensor floats({kFloat, {65539}});
    for (uint32_t i = 0; i < 65539; ++i) {  // Ties, and their neighbours.
      floats.data<uint32_t>()[i] =
          (i << 16) + source.Pick({0x1000, 0x3000, 0x8000}) + source.Int(-1, 1);
    }
    ExpectFusedEqualsUnfused(OneOp("cast", {floats}, {{"dtype", half}}));

    TestProgram program;
    const ir::ValueId x = program.Input(source.Data({half, {9, 11}}));
    const ir::ValueId turned =
        program.Add("transpose", {x}, {{"perm", Ints{1, 0}}});
    const ir::ValueId square = program.Add("mul", {turned, turned});
    program.Output(program.Add("reduce_sum", {square}, {{"axes", Ints{0}}}));
    program.Output(
        program.Add("cast", {square}, {{"dtype", DataType::kInt64}}));
    program.Output(program.Add(
        "pad", {x},
        {{"before", Ints{0, 1}}, {"after", Ints{1, 0}}, {"value", 0.3}}));
    ExpectFusedEqualsUnfused(program);
  }
}

TEST(Fusion, CastsBetweenAllDataTypes) {
  const auto dtypes = {DataType::kBool,  DataType::kUInt8, DataType::kInt32,
                       DataType::kInt64, kFloat,           DataType::kFloat64};
  ops::ExampleSource source(1);
  for (const DataType from : dtypes) {
    Tensor data = source.Data({from, {203}}, -300, 300);
    AddSpecialValues(source, data);
    for (const DataType to : dtypes) {
      ExpectFusedEqualsUnfused(OneOp("cast", {data}, {{"dtype", to}}));
    }
  }
}

TEST(Fusion, DividesTheLowestIntegerByMinusOne) {
  for (const DataType dtype : {DataType::kInt32, DataType::kInt64}) {
    const int64_t lowest = dtype == DataType::kInt32 ? INT32_MIN : INT64_MIN;
    for (const char* type : {"div", "floor_div", "mod"}) {
      ExpectFusedEqualsUnfused(
          OneOp(type, {Tensor::FromInts({dtype, {4}}, {lowest, -7, 7, 5}),
                       Tensor::FromInts({dtype, {4}}, {-1, 2, -2, -1})}));
    }
  }
}

TEST(Fusion, RaisesToConstantPowers) {
  ops::ExampleSource source(2);
  Tensor data = source.Data({kFloat, {301}});
  AddSpecialValues(source, data);
  for (const double power :
       {-2.0, -1.0, -0.5, 0.0, 0.5, 0.75, 1.0, 2.0, 3.0, 4.0}) {
    TestProgram program;
    const ir::ValueId exponent = program.Add(
        "constant", {}, {{"value", Tensor::Full({kFloat, {}}, power)}});
    program.Output(program.Add("pow", {program.Input(data), exponent}));
    ExpectFusedEqualsUnfused(program);
  }
}

TEST(Fusion, LargeTensorsAreCutIntoTiles) {
  ops::ExampleSource source(3);
  for (const Shape& shape : {Shape{3, 131, 205}, Shape{9, 5, 2500}}) {
    const Tensor data = source.Data({kFloat, shape});
    for (const Ints& perm : {Ints{0, 2, 1}, Ints{2, 1, 0}, Ints{1, 0, 2}}) {
      ExpectFusedEqualsUnfused(OneOp("transpose", {data}, {{"perm", perm}}));
    }
    for (const Ints& axes :
         {Ints{0}, Ints{1}, Ints{2}, Ints{0, 2}, Ints{0, 1, 2}}) {
      ExpectFusedEqualsUnfused(OneOp("reduce_sum", {data}, {{"axes", axes}}));
    }
  }
}

// The second piece reads what the first one stores on its way.
TEST(Fusion, ThePiecesOfALargeConcatShareThreads) {
  ops::ExampleSource source(6);
  for (const Ints& perm : {Ints{0, 1}, Ints{1, 0}}) {
    TestProgram program;
    const ir::ValueId x =
        program.Add("neg", {program.Input(source.Data({kFloat, {300, 300}}))});
    const ir::ValueId narrow = program.Input(source.Data({kFloat, {300, 3}}));
    program.Output(program.Add(
        "concat",
        {narrow, x, program.Add("transpose", {x}, {{"perm", perm}}), narrow},
        {{"axis", 1}}));
    program.Output(x);
    ExpectFusedEqualsUnfused(program);
  }
}

TEST(Fusion, LongSumsStayAccurate) {
  constexpr int64_t kCount = 300001;
  for (const int64_t axis : {0, 1}) {
    Shape shape = {8, 8};
    shape[axis] = kCount;
    ASSERT_OK_AND_ASSIGN(
        const auto sums,
        OneOp("reduce_sum", {Tensor::Full({kFloat, shape}, 0.1)},
              {{"axes", Ints{axis}}})
            .RunFused());
    EXPECT_FLOAT_EQ(sums[0].data<float>()[7], kCount * double{0.1F});
  }
}

TEST(Fusion, FailsEvenWhereTheResultIsNotRead) {
  const Tensor table = Tensor::Full({DataType::kInt64, {3}}, 1);
  const Tensor bad = Tensor::FromInts({DataType::kInt64, {3}}, {1, 0, 3});
  for (const bool gathers : {false, true}) {
    TestProgram program;
    const ir::ValueIds operands = {program.Input(table), program.Input(bad)};
    const ir::ValueId all = gathers
                                ? program.Add("gather", operands, {{"axis", 0}})
                                : program.Add("div", operands);
    program.Output(program.Add(
        "slice", {all},
        {{"starts", Ints{0}}, {"sizes", Ints{1}}, {"steps", Ints{1}}}));
    EXPECT_TRUE(FailsWith(program.RunFused(), gathers
                                                  ? "index 3 is out of range"
                                                  : "division by zero"));
  }
}

// Each step reads the last through two views, so paths double.
TEST(Fusion, ManyViewsOfOneValueDoNotBlowUp) {
  ops::ExampleSource source(4);
  TestProgram program;
  ir::ValueId x = program.Input(source.Data({kFloat, Shape(8, 2)}));
  for (int i = 0; i < 20; ++i) {
    x = program.Add("max", {x, program.Add("transpose", {x},
                                           {{"perm", source.Permutation(8)}})});
  }
  program.Output(x);
  ExpectFusedEqualsUnfused(program);
}

TEST(Fusion, NewSizesAndConstantsNeedNoNewCode) {
  ops::ExampleSource source(5);
  const auto run = [&](int64_t width) {
    TestProgram program;
    const ir::ValueId x = program.Add(
        "transpose", {program.Input(source.Data({kFloat, {2, 24, width}}))},
        {{"perm", Ints{0, 2, 1}}});
    const ir::ValueId sum = program.Add(
        "reduce_sum", {x}, {{"axes", Ints{1}}, {"keep_dims", true}});
    const ir::ValueId count = program.Add(
        "constant", {}, {{"value", Tensor::Full({kFloat, {}}, 1.0 * width)}});
    program.Output(program.Add("sub", {x, program.Add("div", {sum, count})}));
    ExpectFusedEqualsUnfused(program);
    const auto counts = cinn::KernelCache::Shared().counts();
    return counts.compiled + counts.read_from_disk;
  };
  const int64_t kernels = run(100);
  for (const int64_t width : {8, 9, 64, 333, 5000})
    EXPECT_EQ(run(width), kernels);
}

TEST(Fusion, DoesNotCrossACollective) {
  TestProgram program;
  const ir::ValueId x = program.Input(Tensor::Full({kFloat, {4}}, 1));
  const ir::ValueId before = program.Add("neg", {x});
  program.function.AddOp({.type = std::string(kReshardOp), .inputs = {x}},
                         {program.inputs[0].type()});
  program.Output(program.Add("abs", {before}));
  const ir::Function fused = program.Fused();
  ASSERT_EQ(fused.ops.size(), 3);
  EXPECT_EQ(fused.ops[1].type, kReshardOp);
}

TEST(Fusion, ATransposeWithABiasIsOneLoop) {
  TestProgram program;
  const ir::ValueId x = program.Add(
      "transpose", {program.Input(Tensor::Full({kFloat, {4, 5, 6}}, 1))},
      {{"perm", Ints{1, 2, 0}}});
  const ir::ValueId sum =
      program.Add("add", {x, program.Input(Tensor::Full({kFloat, {4}}, 1))});
  program.Output(program.Add("tanh", {sum}));
  program.Output(sum);
  const ir::Function fused = program.Fused();
  ASSERT_EQ(fused.ops.size(), 1);
  ASSERT_OK_AND_ASSIGN(const auto desc,
                       cinn::DescribeRegion(*fused.ops[0].regions[0]));
  ASSERT_OK_AND_ASSIGN(const auto loops, cinn::LowerToLoops(desc));
  EXPECT_EQ(loops.ToString(), R"(inputs 2, outputs 2, temporary bytes []
loop 30x4
  access 0: buffer 0 from 0 by [1,30]
  access 1: buffer 1 from 0 by [0,1]
  access 2: buffer 3 from 0 by [4,1]
  access 3: buffer 2 from 0 by [4,1]
  %0 = float32 load 0
  %1 = float32 load 1
  %2 = float32 add %0 %1
  %3 = float32 tanh %2
  store 2 = %2
  store 3 = %3
)");
}

// Floats of every sign and exponent, more of them near the origin, and the
// special ones.
Tensor SampleFloats() {
  std::vector<double> values = {0.0, -0.0, 1, -1, INFINITY, -INFINITY, NAN};
  for (uint64_t bits = 1; bits <= UINT32_MAX; bits += 65521) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = -30000; i <= 30000; ++i)
    values.push_back(i * std::abs(i) / 8.1e6);
  return Tensor::FromDoubles({kFloat, {std::ssize(values)}}, values);
}

struct MathCase {
  const char* type;
  double (*exact)(double);
  double max_ulps;

  // Results nearer to zero than this are allowed its error.
  double floor = 0;
  bool approximate = false;
};

constexpr MathCase kMathCases[] = {
    {"exp", [](double x) { return std::exp(x); }, 1.5},
    {"expm1", [](double x) { return std::expm1(x); }, 2},
    {"log", [](double x) { return std::log(x); }, 1.5},
    {"log1p", [](double x) { return std::log1p(x); }, 2},
    {"tanh", [](double x) { return std::tanh(x); }, 3},
    {"erf", [](double x) { return std::erf(x); }, 3},
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); }, 2},
    {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }, 3},
    {"gelu",
     [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }, 8,
     1e-37},
    {"gelu",
     [](double x) {
       const double scale = std::sqrt(2 / std::numbers::pi);
       return x / 2 * (1 + std::tanh(scale * (x + 0.044715 * x * x * x)));
     },
     4, 0.125, true},
};

TEST(Fusion, MathFunctionsAreWithinAFewUlps) {
  const Tensor x = SampleFloats();
  for (const MathCase& math : kMathCases) {
    ir::Attrs attrs;
    if (math.approximate) attrs.Set("approximate", true);
    ASSERT_OK_AND_ASSIGN(const auto y, OneOp(math.type, {x}, attrs).RunFused());
    double worst = 0;
    for (int64_t i = 0, count = x.num_elements(); i < count; ++i) {
      const float argument = x.data<float>()[i];
      const float actual = y[0].data<float>()[i];
      const double exact = math.exact(argument);
      const auto rounded = static_cast<float>(exact);
      if (!std::isfinite(rounded) || argument == 0) {
        ASSERT_TRUE(std::isnan(rounded)
                        ? std::isnan(actual)
                        : actual == rounded &&
                              std::signbit(actual) == std::signbit(rounded))
            << math.type << "(" << argument << ") = " << actual;
        continue;
      }
      ASSERT_FALSE(std::isnan(actual)) << math.type << "(" << argument << ")";
      const double size = std::max({std::abs(exact), math.floor,
                                    double{std::numeric_limits<float>::min()}});
      worst = std::max(
          worst, std::ldexp(std::abs(actual - exact), 23 - std::ilogb(size)));
    }
    EXPECT_LE(worst, math.max_ulps) << math.type;
  }
}

}  // namespace
}  // namespace regatta
