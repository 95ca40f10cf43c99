#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/collective/communicator.h"
#include "ops/collective/in_process.h"
#include "ops/cpu/testing/kernel_checks.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"
#include "ops/passes/evaluate.h"

namespace regatta {
namespace {

using Id = ir::ValueId;
constexpr DataType kFloat = DataType::kFloat32;

struct Program : RankProgram {
  Id Input(Tensor data) {
    function.inputs.push_back({"in", function.AddValue(data.type())});
    inputs.push_back(std::move(data));
    return function.inputs.back().value;
  }
  Id Op(const std::string& type, const ir::ValueIds& operands,
        const ir::Attrs& attrs = {}) {
    auto types = function.TypesOf(operands);
    if (type != kReshardOp)
      types = ops::FindOp(type)->infer(types, attrs).value();
    return function.AddOp({type, operands, {}, attrs}, types)[0];
  }
  Id AllReduce(Id x, const ProcessMesh& mesh) {
    const Layout whole = Layout::Replicated(function.TypeOf(x).shape);
    const Axes axes = {AxisPart::Whole(mesh, 0)};
    steps.push_back(
        {StepKind::kAllReduce, axes, Layout(whole.dims(), axes), whole});
    return Op(std::string(kReshardOp), {x}, {{"step", std::ssize(steps) - 1}});
  }
  void Output(Id value, int in_place_of = -1) {
    if (in_place_of >= 0) {
      in_place.emplace_back(std::ssize(function.outputs) - host_outputs,
                            in_place_of);
    }
    function.outputs.push_back({"out", value});
  }

  // Twice, at different addresses. An input that is not paired must not change.
  absl::StatusOr<std::vector<Tensor>> Run(
      Device& device,
      const ProcessMesh& mesh = ProcessMesh::Create({1}).value()) const {
    ir::CallerBuffers caller = ir::AllInCallerBuffers(function, in_place);
    caller.inputs -= host_inputs;
    caller.outputs -= host_outputs;
    REGATTA_ASSIGN_OR_RETURN(
        const auto compiled,
        device.Compile(*this, mesh, {.caller = caller, .profile = true}));
    std::vector<std::shared_ptr<std::byte>> memory;
    const auto allocate = [&](const TensorType& type) {
      memory.push_back(device.Allocate(type.byte_size()).value());
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.back().get()) % 256, 0);
      return Tensor(type, memory.back().get(), memory.back());
    };
    std::vector<Tensor> results;
    for (int round = 0; round < 2; ++round) {
      std::vector<Tensor> copies;
      std::vector<const std::byte*> in;
      for (const Tensor& input : inputs) {
        in.push_back(copies.emplace_back(allocate(input.type())).bytes());
        REGATTA_RETURN_IF_ERROR(device.Upload(
            input.bytes(), copies.back().bytes(), input.byte_size()));
      }
      results.clear();
      for (const ir::Binding& output : function.outputs) {
        results.push_back(allocate(function.TypeOf(output.value)));
      }
      for (const auto& [output, input] : in_place) {
        results[host_outputs + output] = std::exchange(
            copies[host_inputs + input], inputs[host_inputs + input]);
      }
      std::vector<std::byte*> out;
      out.reserve(results.size());
      for (Tensor& result : results) out.push_back(result.bytes());
      REGATTA_ASSIGN_OR_RETURN(
          const std::vector<Tensor> returned,
          compiled->Run(absl::MakeSpan(copies).first(host_inputs),
                        absl::MakeSpan(in).subspan(host_inputs),
                        absl::MakeSpan(out).subspan(host_outputs)));
      std::ranges::copy(returned, results.begin());
      EXPECT_TRUE(copies == inputs);
    }
    tasks.assign(compiled->profile().begin(), compiled->profile().end());
    return results;
  }

  void ExpectRight(Device& device, double tolerance = 1e-4) const {
    ASSERT_OK_AND_ASSIGN(const auto expected, ops::Evaluate(function, inputs));
    ASSERT_OK_AND_ASSIGN(const auto actual, Run(device));
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(cpu::IsClose(actual[i], expected[i], tolerance))
          << "output " << i;
    }
  }

  std::vector<Tensor> inputs;
  int host_inputs = 0;
  int host_outputs = 0;
  std::vector<std::pair<int, int>> in_place;
  mutable std::vector<TaskProfile> tasks;  // Of the last run.
};

class CpuDeviceTest : public testing::Test {
 protected:
  ops::ExampleSource source_{0};

  std::unique_ptr<Communicator> solo_ = MakeSoloCommunicator();
  std::unique_ptr<Device> device_ = NewCpuDevice(*solo_);
};

TEST_F(CpuDeviceTest, AnyOutputsMayTakeThePlacesOfAnyInputs) {
  constexpr int kInputs = 3;
  for (int seed = 0; seed < 250; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Program program;
    std::vector<Id> values;
    const auto pick = [&] {
      return values[source_.Int(0, std::ssize(values) - 1)];
    };
    while (values.size() < kInputs) {
      values.push_back(program.Input(source_.Data({kFloat, {4, 4}}, -1, 1)));
    }
    values.push_back(program.Op("constant", {},
                                {{"value", source_.Data({kFloat, {4, 4}})}}));
    for (int64_t count = source_.Int(0, 6); count > 0; --count) {
      const Id x = pick();
      const Id choices[] = {
          program.Op("add", {x, pick()}), program.Op("matmul", {x, pick()}),
          program.Op("softmax", {x}, {{"axis", 1}}),
          program.Op("reshape", {x}, {{"shape", Ints{4, 4}}}),
          program.Op("transpose", {x}, {{"perm", Ints{1, 0}}})};
      values.push_back(choices[source_.Int(0, std::size(choices) - 1)]);
    }
    if (seed >= 150) {
      program.host_inputs = 1;
      program.host_outputs = 2;
      program.Output(pick());
      program.Output(pick());
    }
    const int on_device = kInputs - program.host_inputs;
    for (const int64_t input : source_.Permutation(kInputs + 1)) {
      program.Output(pick(),
                     input < on_device && !source_.OneIn(4) ? input : -1);
    }
    program.ExpectRight(*device_);
  }
}

TEST_F(CpuDeviceTest, AnUpdateIsOneKernelThatNeedsNoArena) {
  Program program;
  const auto input = [&] {
    return program.Input(source_.Data({kFloat, {33, 7}}));
  };
  const Id weight = input();
  const Id first = input();
  const Id second = input();
  const Id gradient = input();
  const Id new_first = program.Op("add", {first, gradient});
  const Id new_second =
      program.Op("sub", {second, program.Op("mul", {gradient, gradient})});
  program.Output(
      program.Op("sub", {weight, program.Op("mul", {new_first, new_second})}),
      0);
  program.Output(new_first, 1);
  program.Output(new_second, 2);
  program.ExpectRight(*device_);
  EXPECT_EQ(program.tasks.size(), 1);
  EXPECT_EQ(device_->arena_bytes(), 0);
}

TEST_F(CpuDeviceTest, HalvesRunOnTheFastKernels) {
  for (const DataType half : {DataType::kFloat16, DataType::kBFloat16}) {
    Program program;
    const Id x = program.Input(source_.Data({half, {9, 16}}, -1, 1));
    const Id product = program.Op(
        "matmul", {x, program.Input(source_.Data({half, {16, 16}}, -1, 1))});
    const Id y = program.Op("gelu", {program.Op("add", {product, x})});
    program.Output(program.Op("softmax", {y}, {{"axis", 1}}), 0);
    program.Output(program.Op("reduce_sum", {y}, {{"axes", Ints{1}}}));
    program.ExpectRight(*device_, 0.01);
    for (const TaskProfile& task : program.tasks) {
      EXPECT_FALSE(task.kernel.starts_with("evaluate")) << task.kernel;
    }
  }
}

TEST_F(CpuDeviceTest, SomeRanksSumManyGradientsWithFewInFlight) {
  constexpr int kGradients = 24;
  const TensorType type{DataType::kBFloat16, {1 << 20}};
  const ProcessMesh mesh = ProcessMesh::Create({2}, {2, 0}).value();
  ASSERT_OK(RunInProcess(3, [&](Communicator& world) -> absl::Status {
    if (world.rank() == 1) return absl::OkStatus();
    Program program;
    Id gradient = program.Input(Tensor::Full(type, world.rank() + 1));
    for (int i = 0; i < kGradients; ++i) {
      gradient = program.Op("neg", {gradient});
      program.Output(program.Op(
          "slice", {program.AllReduce(gradient, mesh)},
          {{"starts", Ints{5}}, {"sizes", Ints{1}}, {"steps", Ints{1}}}));
    }
    const auto device = NewCpuDevice(world);
    REGATTA_ASSIGN_OR_RETURN(const auto sums, program.Run(*device, mesh));
    for (int i = 0; i < kGradients; ++i) {
      EXPECT_EQ(sums[i].ToDoubles()[0], i % 2 == 0 ? -4 : 4);
    }
    const std::vector communicates = {program.tasks[1].communicates,
                                      program.tasks[2].communicates};
    EXPECT_EQ(communicates, (std::vector{true, false}));
    EXPECT_LE(device->arena_bytes(), kGradients * type.byte_size() / 2);
    return absl::OkStatus();
  }));
}

}  // namespace
}  // namespace regatta
