// Plants faults in a rank's programs, which a checked step must name.

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/collective/communicator.h"
#include "ops/passes/builder.h"
#include "runtime/step/testing/forwarding_device.h"
#include "runtime/step/testing/training_problem.h"

namespace regatta {
namespace {

// Multiplies the result of the first op of `type` that has this origin.
struct Fault {
  std::string origin_type;
  std::string origin_name;
  std::string type;
  double factor = 1;
  int rank = -1;  // Or all.
};

class FaultyDevice : public ForwardingDevice {
 public:
  FaultyDevice(Device& inner, Fault fault)
      : ForwardingDevice(inner), fault_(std::move(fault)) {}

  absl::StatusOr<std::unique_ptr<DeviceProgram>> Compile(
      RankProgram program, const ProcessMesh& mesh,
      const ProgramOptions& options) override {
    if (fault_.rank < 0 || fault_.rank == communicator().rank()) {
      Plant(program.function);
    }
    return inner().Compile(std::move(program), mesh, options);
  }

 private:
  void Plant(ir::Function& function) const {
    const auto op = std::ranges::find_if(function.ops, [&](const ir::Op& any) {
      return any.type == fault_.type && any.origin != nullptr &&
             any.origin->op_type == fault_.origin_type &&
             any.origin->name == fault_.origin_name;
    });
    if (op == function.ops.end()) return;
    const ir::ValueId wrong = op->outputs[0];
    const TensorType type = function.TypeOf(wrong);
    const ir::ValueId right = op->outputs[0] = function.AddValue(type);
    const ir::ValueId factor = function.AddValue({type.dtype});
    const Tensor number = Tensor::Full({type.dtype}, fault_.factor);
    function.ops.insert(op + 1,
                        {{"constant", {}, {factor}, {{"value", number}}},
                         {"mul", {right, factor}, {wrong}}});
  }

  Fault fault_;
};

// Three layers with a squared loss, and the peaks of a weight.
class StepCheckTest : public testing::Test {
 protected:
  StepCheckTest() {
    ir::Function& function = problem_.module.function;
    ops::Builder builder(function);
    const auto emit = [&](const char* name, const char* type,
                          const ir::ValueIds& inputs, ir::Attrs attrs = {}) {
      builder.SetOrigin(std::make_shared<ir::Origin>("layer", name));
      return builder.Emit(type, inputs, std::move(attrs));
    };
    problem_.inputs = {Wavy({4, 3, 5})};
    ir::ValueId x = function.AddValue(problem_.inputs[0].type());
    function.inputs = {{"x", x}};
    x = emit("tanh0", "tanh", {emit("first", "matmul", {x, Weight("w0")})});
    x = emit("sin1", "sin", {emit("second", "matmul", {x, Weight("w1")})});
    const ir::ValueId last = Weight("w2");
    x = emit("third", "matmul", {x, last});
    const ir::ValueId loss =
        emit("loss", "reduce_sum", {emit("square", "mul", {x, x})},
             {{"axes", Ints{0, 1, 2}}});
    const ir::ValueId peak = emit(
        "peak", "max", {Weight("peak"), emit("stop", "stop_gradient", {last})});
    function.outputs = {{"loss", loss}, {"peak", peak}};
    EXPECT_OK(builder.status());
    problem_.module.trainable = {"w0", "w1", "w2"};
    problem_.optimizer = ops::DefaultOptimizer(ops::OptimizerKind::kAdamW);
    problem_.learning_rate = 0.01;
    problem_.steps = 3;
    problem_.check_tolerance = 1e-4;
  }

  Tensor Wavy(const Shape& shape) {
    std::vector<double> values(NumElements(shape));
    for (double& value : values) {
      value = std::sin(phase_ * phase_) / 2;
      ++phase_;
    }
    return Tensor::FromDoubles({DataType::kFloat32, shape}, values);
  }

  ir::ValueId Weight(const std::string& name) {
    ir::Function& function = problem_.module.function;
    const Tensor& weight = problem_.weights[name] = Wavy({5, 5});
    function.parameters.push_back({name, function.AddValue(weight.type())});
    return function.parameters.back().value;
  }

  static std::vector<StepRequest> Splits() {
    return {On("2", "", {.microbatches = 2}),
            On("2", "", {.microbatches = 2, .zero = 3}),
            On("2", "", {.stage_axis = "x", .microbatches = 2})};
  }

  void ExpectNamed(const Fault& fault, const std::string& text,
                   const std::vector<StepRequest>& splits = Splits()) {
    problem_.wrap = [&](Device& device) {
      return std::make_unique<FaultyDevice>(device, fault);
    };
    for (const StepRequest& split : splits) {
      ASSERT_OK_AND_ASSIGN(const Trained trained, Train(problem_, split));
      EXPECT_TRUE(absl::StartsWith(trained.check_failure, text))
          << "'" << trained.check_failure << "' with ZeRO "
          << split.zero.value_or(0) << " and stages '"
          << split.stage_axis.value_or("") << "'";
    }
  }

  TrainingProblem problem_;
  double phase_ = 1;
};

TEST_F(StepCheckTest, PassesWithoutAFaultAndChangesNothing) {
  problem_.optimizer.clip_norm = 0.1;
  for (const StepRequest& split : Splits()) {
    TrainingProblem unchecked = problem_;
    unchecked.check_tolerance.reset();
    ASSERT_OK_AND_ASSIGN(const Trained checked, Train(problem_, split));
    EXPECT_EQ(checked.check_failure, "");
    EXPECT_EQ(checked.weights, Train(unchecked, split).value().weights);
  }
}

// Adam's update would hide it.
TEST_F(StepCheckTest, AGradientThatIsOnePercentTooLarge) {
  ExpectNamed({"layer", "second", "matmul_weight_grad", 1.01},
              "the gradient of 'w1' is off");
}

TEST_F(StepCheckTest, AWrongDerivativeIsNamedAtTheFirstWeightThatItReaches) {
  ExpectNamed({"layer", "sin1", "cos", -1}, "the gradient of 'w1' is off");
}

TEST_F(StepCheckTest, OneRanksShareOfAGradientIsLost) {
  ExpectNamed({"layer", "first", "matmul_weight_grad", 0, /*rank=*/0},
              "the gradient of 'w0' is off");
}

TEST_F(StepCheckTest, MicrobatchesAreAveragedTwice) {
  ExpectNamed({"gradient", "w2", "add", 0.5}, "the gradient of 'w2' is off");
}

TEST_F(StepCheckTest, AGradientIsNan) {
  ExpectNamed({"layer", "first", "matmul_weight_grad", NAN},
              "the gradient of 'w0' is off by inf");
}

TEST_F(StepCheckTest, AStatisticIsWrong) {
  ExpectNamed({"layer", "peak", "max", 1.01},
              "the next value of 'peak' is off");
}

TEST_F(StepCheckTest, AMomentIsWrong) {
  ExpectNamed({"optimizer", "w1", "add", 1.01},
              "after its update, the moment1 of 'w1' is off");
}

// The weight is off by 1e-5, far less than the tolerance of its own size.
TEST_F(StepCheckTest, AnUpdateIsSlightlyTooSmall) {
  ExpectNamed({"optimizer", "w0", "div", 0.999},
              "after its update, 'w0' is off");
}

TEST_F(StepCheckTest, OnlyTheSecondCopyOfAWeightStaysBehind) {
  ExpectNamed({"optimizer", "w2", "div", 0, /*rank=*/1},
              "after its update, 'w2' is off", {On("2")});
}

TEST_F(StepCheckTest, OnlyTheLossIsWrong) {
  ExpectNamed({"layer", "loss", "reduce_sum", 1.01}, "the loss is");
}

}  // namespace
}  // namespace regatta
