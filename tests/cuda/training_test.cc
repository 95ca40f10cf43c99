// Training steps on GPUs, against the same steps on the CPU.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "framework/io/model.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/autodiff/import_loss.h"
#include "ops/defs/example.h"
#include "ops/models/decoder.h"
#include "ops/passes/recognize.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_gpu.h"
#include "runtime/step/testing/training_problem.h"
#include "tests/cuda/test_platform.h"

namespace regatta::cuda {
namespace {

absl::StatusOr<TrainingProblem> SmallGpt() {
  const std::string prefix = testing::TempDir() + "/gpt";
  const models::Decoder decoder{.layers = 4,
                                .hidden = 8,
                                .heads = 2,
                                .vocabulary = 11,
                                .sequence = 4,
                                .batch = 8,
                                .dropout = 0.2};
  REGATTA_RETURN_IF_ERROR(models::WriteDecoder(decoder, prefix).status());
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(prefix));
  REGATTA_ASSIGN_OR_RETURN(ops::ImportedLoss loss,
                           ops::ImportLoss(model, {}, {}));
  REGATTA_RETURN_IF_ERROR(ops::Recognize(loss.module));
  EXPECT_FALSE(ops::PatternsIn(loss.module.function).empty());
  // A program's third step is the launch of a graph.
  TrainingProblem problem{
      .module = std::move(loss.module), .learning_rate = 0.3, .steps = 3};
  ops::ExampleSource random(1);
  for (const ModelTensor& weight : model.parameters) {
    problem.weights[weight.name] = random.Data(weight.type, -0.5, 0.5);
  }
  for (const ModelTensor& input : model.inputs) {
    problem.inputs.push_back(
        random.Data(input.type, 0, decoder.vocabulary - 1));
  }
  return problem;
}

void ExpectTheCpusSteps(const StepRequest& strategy) {
  const absl::Status usable = CountUsableGpus(TestPlatform()).status();
  if (!usable.ok()) GTEST_SKIP() << usable.message();
  ASSERT_OK_AND_ASSIGN(TrainingProblem problem, SmallGpt());
  // The bundle has no LLVM, and so no fused kernels for the CPU.
  problem.wrap = [](Device& cpu) {
    return NewCpuDevice(cpu.communicator(), {.fuse = false});
  };
  ASSERT_OK_AND_ASSIGN(const Trained expected, Train(problem, On("1")));
  problem.wrap = [](Device& cpu) {
    return OpenGpuOn(TestPlatform(), cpu.communicator(),
                     {.timeout_seconds = 60})
        .value();
  };
  ASSERT_OK_AND_ASSIGN(const Trained actual, Train(problem, strategy));
  for (int step = 0; step < problem.steps; ++step) {
    EXPECT_NEAR(actual.steps[step].loss, expected.steps[step].loss, 1e-4);
  }
  for (const auto& [name, weight] : expected.weights) {
    for (size_t i = 0; i < weight.size(); ++i) {
      ASSERT_NEAR(actual.weights.at(name)[i], weight[i], 1e-4) << name;
    }
  }
}

TEST(TrainingTest, OnOneGpu) {
  ExpectTheCpusSteps(On("1", "", {.microbatches = 2}));
}

TEST(TrainingTest, WithSplitWeightsAndState) {
  ExpectTheCpusSteps(On("dp=2,tp=2",
                        "*.fc.w=[_,tp];*.mlp.proj.w=[tp,_];tokens.w=[tp,_]",
                        {.zero = 3}));
}

TEST(TrainingTest, WithASplitSequence) {
  ExpectTheCpusSteps(On("sp=3", "ids=[_,sp]"));
}

TEST(TrainingTest, InAPipeline) {
  ExpectTheCpusSteps(On("pp=3", "", {.stage_axis = "pp", .microbatches = 4}));
}

// The loss's max over a split vocabulary loads its kernel in the first step,
// while messages between stages are in flight.
TEST(TrainingTest, InAPipelineWithASplitVocabulary) {
  ExpectTheCpusSteps(
      On("pp=2,tp=2", "tokens.w=[tp,_]",
         {.stage_axis = "pp", .interleave = 2, .microbatches = 4}));
}

TEST(TrainingTest, InAnInterleavedPipelineWithReplicas) {
  ExpectTheCpusSteps(
      On("pp=2,dp=2", "",
         {.stage_axis = "pp", .interleave = 2, .microbatches = 4}));
}

}  // namespace
}  // namespace regatta::cuda
