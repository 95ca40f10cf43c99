#include "runtime/ranks/codec.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "auto_parallel/step/step_plan.h"
#include "framework/io/model.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ir/passes/print.h"
#include "ops/autodiff/import_loss.h"
#include "ops/models/decoder.h"
#include "runtime/ranks/plan_codec.h"

namespace regatta {
namespace {

struct Inner {
  std::optional<std::string> text;
  DataType dtype = DataType::kFloat32;
  bool operator==(const Inner&) const = default;
};

struct Outer {
  int64_t lowest = 0;
  uint64_t highest = 0;
  double real = 0;
  std::vector<bool> flags;
  std::map<std::string, Inner> by_name;
  std::set<int> set;
  std::variant<int, Inner> either;
  std::vector<Tensor> tensors;
  bool operator==(const Outer&) const = default;
};

Outer Example() {
  return {std::numeric_limits<int64_t>::min(),
          std::numeric_limits<uint64_t>::max(),
          -0.1,
          {true, false, true},
          {{std::string("a\0\xff", 3), {"text", DataType::kInt8}}, {"", {}}},
          {-1, 0, 200},
          Inner{""},
          {Tensor::FromInts({DataType::kInt8, {3}}, {1, -2, 3}), Tensor(),
           Tensor::FromDoubles({DataType::kFloat64, {}}, {0.25})}};
}

TEST(CodecTest, KeepsEveryFieldAndAlignsTensors) {
  const std::string bytes = Encode(Example());
  ASSERT_OK_AND_ASSIGN(const Outer read, Decode<Outer>(bytes));
  EXPECT_TRUE(read == Example());
  EXPECT_EQ((read.tensors[2].data<char>() - bytes.data()) % sizeof(double), 0);
}

TEST(CodecTest, RefusesBytesThatAreCutOrOfAnotherStruct) {
  const std::string bytes = Encode(Example());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Decode<Outer>(bytes.substr(0, size)).ok()) << size;
  }
  EXPECT_TRUE(FailsWith(Decode<Outer>(bytes + "x"), "damaged"));
  EXPECT_TRUE(FailsWith(Decode<Inner>(bytes), "different builds"));
}

void ExpectSame(const ir::Function& read, const ir::Function& sent) {
  EXPECT_EQ(ir::ToText(read), ir::ToText(sent));
  EXPECT_EQ(read.activations.size(), sent.activations.size());
  ASSERT_EQ(read.ops.size(), sent.ops.size());
  for (size_t i = 0; i < sent.ops.size(); ++i) {
    ASSERT_TRUE(read.ops[i].attrs == sent.ops[i].attrs) << i;
    ASSERT_EQ(DescribeOp(read.ops[i]), DescribeOp(sent.ops[i]));
  }
}

TEST(CodecTest, KeepsAPipelineOfMicrobatches) {
  const std::string prefix = testing::TempDir() + "/decoder";
  ASSERT_OK(models::WriteDecoder({.layers = 2,
                                  .hidden = 8,
                                  .heads = 2,
                                  .vocabulary = 5,
                                  .sequence = 4,
                                  .batch = 8,
                                  .dropout = 0.5},
                                 prefix)
                .status());
  ASSERT_OK_AND_ASSIGN(const Model model, LoadModel(prefix));
  ASSERT_OK_AND_ASSIGN(const auto loss, ops::ImportLoss(model, {}, {}));
  ASSERT_OK_AND_ASSIGN(
      const StepPlan sent,
      PropagateStep(loss.module, {.mesh = *ProcessMesh::Parse("pp=2,dp=2"),
                                  .stage_axis = "pp",
                                  .microbatches = 2,
                                  .zero = 1,
                                  .recompute = Recompute::kFull}));
  ASSERT_OK_AND_ASSIGN(const StepPlan read, Decode<StepPlan>(Encode(sent)));
  ExpectSame(read.module().function, sent.module().function);
  ExpectSame(read.batches.prologue, sent.batches.prologue);
  EXPECT_EQ(read.module().trainable, sent.module().trainable);
  EXPECT_EQ(read.mesh, sent.mesh);
  EXPECT_EQ(read.stages(), 2);
  EXPECT_EQ(read.batches.count, 2);
  EXPECT_EQ(read.zero, 1);
  EXPECT_EQ(read.op_chunks, sent.op_chunks);
  EXPECT_EQ(read.recomputed, sent.recomputed);
  EXPECT_EQ(read.forward.Fingerprint(), sent.forward.Fingerprint());
  EXPECT_TRUE(read.forward.signatures == sent.forward.signatures);
  for (size_t op = 0; op < sent.op_chunks.size(); ++op) {
    ASSERT_TRUE(read.forward.SplitOf(op).assignment ==
                sent.forward.SplitOf(op).assignment);
  }
}

TEST(CodecTest, KeepsRegionsConstantsAndSharedOriginsOfManyOps) {
  constexpr int kOps = 100'000;
  const TensorType type{DataType::kFloat32, {1 << 18}};
  const auto origin = std::make_shared<const ir::Origin>(
      ir::Origin{"scale", std::string(1000, 'n'), "side", -3, true});
  ir::Function body;
  body.AddOp({.type = "constant",
              .attrs = {{"value", Tensor::Full(type, 7)}, {"x", NAN}}},
             {type});
  ir::Module module;
  ir::ValueId value = module.function.AddValue(type);
  module.function.inputs = {{"x", value}};
  for (int i = 0; i < kOps; ++i) {
    value = module.function.AddOp(
        {.type = "unsplit", .inputs = {value}, .origin = origin}, {type})[0];
  }
  module.function.outputs = {{"y", value}};
  module.function.ops[0].regions = {std::make_shared<const ir::Function>(body)};
  Plan plan(module.function, *ProcessMesh::Parse("2"));
  plan.regions[0].emplace_back(body, plan.mesh);

  std::string bytes = Encode(SingleStagePlan(module, plan));
  EXPECT_LT(bytes.size(), type.byte_size() + 50 * kOps);
  ASSERT_OK_AND_ASSIGN(const StepPlan read, Decode<StepPlan>(bytes));
  bytes.assign(bytes.size(), 0);
  const std::vector<ir::Op>& ops = read.module().function.ops;
  ASSERT_EQ(ops.size(), kOps);
  EXPECT_EQ(ops.back().outputs[0], value);
  EXPECT_EQ(ops.front().origin, ops.back().origin);
  EXPECT_EQ(ops.back().origin->scheduling_priority, -3);
  ExpectSame(*ops[0].regions.at(0), body);
  EXPECT_EQ(read.forward.Fingerprint(), plan.Fingerprint());
}

}  // namespace
}  // namespace regatta
