#include "ops/custom/custom_op.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

Tensor Number(double value) {
  return Tensor::Full({DataType::kFloat32, {}}, value);
}

// Base + sum(weights[i] * Terms[i]) + Last, negated on request.
absl::Status RunWeightedSum(const KernelContext& context) {
  const auto weights = *context.op().Attr<std::vector<double>>("weights");
  const std::vector<Tensor> terms = *context.Inputs("Terms");
  double sum = context.Input("Base")->ToDoubles()[0] +
               context.Input("Last")->ToDoubles()[0];
  for (size_t i = 0; i < terms.size(); ++i) {
    sum += weights[i] * terms[i].ToDoubles()[0];
  }
  context.scope().Set(context.op().Output("Out")[0],
                      Number(*context.op().Attr<bool>("negate") ? -sum : sum));
  return absl::OkStatus();
}

CustomOp WeightedSum(std::string type) {
  CustomOp op;
  op.info.schema = {
      .type = std::move(type),
      .inputs = {{.name = "Base"},
                 {.name = "Terms", .duplicable = true, .optional = true},
                 {.name = "Last"}},
      .outputs = {{.name = "Out"}},
      .attrs = {{.name = "weights", .type = AttrType::kFloats},
                {.name = "negate", .type = AttrType::kBool}}};
  op.info.infer_types = [](const OpDesc&, Types inputs) {
    return std::vector{inputs[0]};
  };
  op.info.kernels = {{DeviceType::kCpu, RunWeightedSum}};
  return op;
}

REGATTA_REGISTER_CUSTOM_OP(weighted_sum, WeightedSum("weighted_sum"));

absl::StatusOr<std::vector<Tensor>> Sum(const std::vector<Tensor>& inputs,
                                        bool negate = false) {
  const Tensor weights =
      Tensor::FromDoubles({DataType::kFloat64, {2}}, {10, 0.5});
  return EvaluateOp("weighted_sum", inputs,
                    {{"weights", weights}, {"negate", negate}});
}

TEST(CustomOpTest, KernelSeesItsSlotsAndAttributes) {
  EXPECT_EQ(Sum({Number(1), Number(2), Number(8), Number(100)}).value(),
            std::vector{Number(125)});
  EXPECT_EQ(Sum({Number(1), Number(100)}, /*negate=*/true).value(),
            std::vector{Number(-101)});
  EXPECT_TRUE(FailsWith(Sum({Number(1)}), "1 inputs do not fit"));
}

TEST(CustomOpTest, KernelMustGiveTheInferredType) {
  EXPECT_TRUE(
      FailsWith(Sum({Tensor::Full({DataType::kFloat32, {3}}, 1), Number(2)}),
                "float32[3]"));
}

TEST(CustomOpTest, RefusesWhatItCouldNotRun) {
  for (const char* taken : {"weighted_sum", "matmul"}) {
    EXPECT_TRUE(FailsWith(RegisterCustomOp(WeightedSum(taken)), taken));
  }
  CustomOp op = WeightedSum("refused");
  op.info.schema.inputs[2].optional = true;
  EXPECT_TRUE(FailsWith(RegisterCustomOp(op), "duplicable or optional"));
  op.info.kernels.clear();
  EXPECT_TRUE(FailsWith(RegisterCustomOp(op), "CPU kernel"));
  EXPECT_EQ(regatta::FindOp("refused"), nullptr);
}

}  // namespace
}  // namespace regatta::ops
