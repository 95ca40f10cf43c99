#include "ops/defs/registry.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/testing/examples.h"

namespace regatta::ops {
namespace {

constexpr int kSeeds = 200;

TEST(RegistryTest, FindsAndListsRegisteredOps) {
  EXPECT_EQ(FindOp("also_neg"), nullptr);
  OpDef def = *FindOp("neg");
  EXPECT_TRUE(FailsWith(RegisterOp(def), "'neg' is already registered"));
  def.type = "also_neg";
  ASSERT_OK(RegisterOp(def));
  EXPECT_TRUE(FailsWith(RegisterOp(def), "already registered"));
  EXPECT_TRUE(FailsWith(RegisterOp({.type = "bare"}), "needs"));

  const std::vector<const OpDef*> all = AllOps();
  EXPECT_TRUE(std::ranges::is_sorted(all, {}, &OpDef::type));
  EXPECT_EQ(std::ranges::count(all, FindOp("also_neg")), 1);
}

// Checks the tensors' shapes, and counts the tensors that have each factor.
std::vector<size_t> CheckTensors(const Signature& signature, bool operands,
                                 Types types) {
  const auto& tensors = operands ? signature.operands : signature.results;
  std::vector<size_t> counts(signature.factors.size());
  std::vector<Shape> shapes;
  for (const TensorFactors& tensor : tensors) {
    std::vector<int> uses(counts.size());
    Shape& shape = shapes.emplace_back();
    for (const DimFactors& dim : tensor) {
      shape.push_back(1);
      for (int index : dim) {
        const Factor& factor = signature.factors.at(index);
        const bool has_halo = factor.window && operands;
        shape.back() *= has_halo ? factor.window->input_size : factor.size;
        EXPECT_TRUE(!factor.window || (dim.size() == 1 && factor.contiguous));
        EXPECT_EQ(++uses[index], 1);
        ++counts[index];
      }
    }
  }
  EXPECT_TRUE(std::ranges::equal(shapes, types, {}, {}, &TensorType::shape));
  return counts;
}

void CheckSignature(const Signature& signature, const OpView& op) {
  SCOPED_TRACE(signature.ToString());
  const std::vector<size_t> read = CheckTensors(signature, true, op.inputs);
  const std::vector<size_t> written =
      CheckTensors(signature, false, op.outputs);
  for (size_t index = 0; index < signature.factors.size(); ++index) {
    const FactorKind kind = signature.factors[index].kind;
    if (signature.ring && std::cmp_equal(index, signature.ring->columns))
      continue;
    EXPECT_GT(read[index] + written[index], 0U);
    if (kind == FactorKind::kWhole) continue;
    // Some result lacks a factor that is reduced, and none lacks another.
    EXPECT_EQ(written[index] == op.outputs.size(),
              kind == FactorKind::kParallel);
  }
  for (const Linearity& linear : signature.linear) {
    for (size_t operand : linear.operands) {
      ASSERT_LT(operand, op.inputs.size());
      EXPECT_FALSE(linear.reduction == Reduction::kSum &&
                   op.inputs[operand].dtype == DataType::kBool);
    }
  }
}

// Whether the example has a result with elements.
bool CheckExample(const OpDef& def, const OpExample& example) {
  const auto results = RunOp(def.type, example, 0);
  EXPECT_OK(results.status());
  if (!results.ok()) return false;
  EXPECT_TRUE(*results == *RunOp(def.type, example, 1)) << "is not all written";
  EXPECT_TRUE(
      std::ranges::all_of((*results)[0].ToDoubles(),
                          [](double value) { return std::isfinite(value); }) ||
      example.inputs[0].num_elements() == 0);
  if (def.signature) {
    const std::vector<TensorType> inputs = TypesOf(example.inputs);
    const std::vector<TensorType> outputs = TypesOf(*results);
    const OpView op{inputs, outputs, example.attrs};
    CheckSignature(def.signature(op), op);
  }
  return (*results)[0].num_elements() > 0;
}

TEST(RegistryTest, ExamplesRunAndFitTheirSignatures) {
  for (const OpDef* def : AllOps()) {
    EXPECT_FALSE(def->summary.empty()) << def->type;
    int with_elements = 0;
    for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << def->type << ", seed " << seed);
      with_elements += CheckExample(*def, DrawExample(def->type, seed));
    }
    ASSERT_GT(with_elements, kSeeds / 2) << def->type;
    ASSERT_LT(with_elements, kSeeds) << def->type;
  }
}

// Compares f(a) combined with f(b) to f(a combined with b), where the uses a
// and b differ in the linear operands.
void CheckLinearity(const OpDef& def, const OpExample& a,
                    const Linearity& linear, ExampleSource& source) {
  const auto combine = [&](const Tensor& x, const Tensor& y) {
    constexpr const char* kOps[] = {"add", "max", "min"};
    return RunOp(kOps[static_cast<int>(linear.reduction)], {{x, y}}).value()[0];
  };
  OpExample b = a;
  OpExample both = a;
  for (int operand : linear.operands) {
    b.inputs[operand] = source.Data(a.inputs[operand].type());
    both.inputs[operand] = combine(a.inputs[operand], b.inputs[operand]);
  }
  const std::vector<double> parts =
      combine(RunOp(def.type, a).value()[0], RunOp(def.type, b).value()[0])
          .ToDoubles();
  const std::vector<double> whole =
      RunOp(def.type, both).value()[0].ToDoubles();
  EXPECT_TRUE(std::ranges::equal(parts, whole, [](double x, double y) {
    return x == y || std::abs(x - y) < 1e-5;
  }));
}

TEST(RegistryTest, OpsAreAsLinearAsTheySay) {
  ExampleSource source(2);
  for (const OpDef* def : AllOps()) {
    for (int seed = 0; seed < kSeeds / 2 && def->signature; ++seed) {
      SCOPED_TRACE(testing::Message() << def->type << ", seed " << seed);
      const OpExample use = DrawExample(def->type, seed);
      const std::vector<TensorType> inputs = TypesOf(use.inputs);
      ASSERT_OK_AND_ASSIGN(const auto outputs, def->infer(inputs, use.attrs));
      const Signature signature = def->signature({inputs, outputs, use.attrs});
      for (const Linearity& linear : signature.linear) {
        CheckLinearity(*def, use, linear, source);
      }
    }
  }
}

// Takes operands and attributes from different examples, even of other ops.
TEST(RegistryTest, MismatchedUsesAreRefusedOrWellFormed) {
  const std::vector<const OpDef*> all = AllOps();
  ExampleSource source(1);
  for (const OpDef* def : all) {
    for (int trial = 0; trial < kSeeds && !HasFailure(); ++trial) {
      OpExample use = def->example(source);
      const OpDef* donor =
          source.OneIn(4) ? all[source.Int(0, std::ssize(all) - 1)] : def;
      const OpExample other = donor->example(source);
      if (source.Bool() || use.inputs.empty() || other.inputs.empty()) {
        use.inputs = other.inputs;
      } else {
        use.inputs.back() = other.inputs.back();
      }
      const auto results = RunOp(def->type, use);
      if (!results.ok() || !def->signature) continue;
      const std::vector<TensorType> inputs = TypesOf(use.inputs);
      const std::vector<TensorType> outputs = TypesOf(*results);
      const OpView op{inputs, outputs, use.attrs};
      SCOPED_TRACE(def->type);
      CheckSignature(def->signature(op), op);
    }
  }
}

}  // namespace
}  // namespace regatta::ops
