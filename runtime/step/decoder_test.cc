// Small language models under many strategies.

#include "ops/models/decoder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/partition/tasks/task_program.h"
#include "framework/io/model.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/autodiff/differentiate.h"
#include "ops/autodiff/import_loss.h"
#include "ops/import/step_input.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/precision.h"
#include "runtime/step/testing/training_problem.h"

namespace regatta {
namespace {

constexpr int64_t kLayers = 2;
constexpr const char* kMegatron =
    "*.qkv.w=[_,tp];*.fc.w=[_,tp];*.proj.w=[tp,_];tokens.w=[tp,_]";

absl::StatusOr<TrainingProblem> DecoderProblem(models::Family family) {
  const bool is_gpt = family == models::Family::kGpt;
  const models::Decoder decoder{.family = family,
                                .layers = kLayers,
                                .hidden = 16,
                                .heads = 4,
                                .kv_heads = is_gpt ? 0 : 2,
                                .ffn = 24,
                                .vocabulary = 19,
                                .sequence = 6,
                                .batch = 8,
                                .dropout = is_gpt ? 0.2 : 0};
  const std::string prefix = testing::TempDir() + "/decoder";
  REGATTA_RETURN_IF_ERROR(models::WriteDecoder(decoder, prefix).status());
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(prefix));
  REGATTA_ASSIGN_OR_RETURN(ops::ImportedLoss imported,
                           ops::ImportLoss(model, {}, {}));
  TrainingProblem problem{
      .module = std::move(imported.module), .learning_rate = 0.5, .steps = 2};
  std::mt19937 random(1);
  const ir::Function& function = problem.module.function;
  for (const ir::Binding& parameter : function.parameters) {
    const TensorType& type = function.TypeOf(parameter.value);
    std::vector<double> values(type.num_elements());
    for (double& value : values) value = std::ldexp(random(), -32) - 0.5;
    problem.weights[parameter.name] = Tensor::FromDoubles(type, values);
  }
  for (const ir::Binding& input : function.inputs) {
    if (input.name == ops::kStepInput) continue;
    const TensorType& type = function.TypeOf(input.value);
    std::vector<int64_t> tokens(type.num_elements());
    for (int64_t& token : tokens) {
      token = input.name == "labels" && random() % 3 == 0
                  ? -100
                  : static_cast<int64_t>(random() % decoder.vocabulary);
    }
    problem.inputs.push_back(Tensor::FromInts(type, tokens));
  }
  return problem;
}

// Plain gradient descent on the whole batch, by the interpreter.
absl::StatusOr<Trained> Interpret(const TrainingProblem& problem) {
  REGATTA_ASSIGN_OR_RETURN(const ops::GradientGraph module,
                           ops::Differentiate(problem.module));
  const ir::Function& function = module.function;
  Trained trained;
  for (const auto& [name, weight] : problem.weights) {
    trained.weights[name] = weight.ToDoubles();
  }
  for (int step = 0; step < problem.steps; ++step) {
    std::vector<Tensor> inputs;
    auto next = problem.inputs.begin();
    for (const ir::Binding& input : function.inputs) {
      inputs.push_back(input.name == ops::kStepInput
                           ? Tensor::FromInts({DataType::kInt64}, {step})
                           : *next++);
    }
    std::vector<Tensor> weights;
    for (const ir::Binding& weight : function.parameters) {
      weights.push_back(Tensor::FromDoubles(function.TypeOf(weight.value),
                                            trained.weights[weight.name]));
    }
    REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                             ops::EvaluateAllValues(function, inputs, weights));
    trained.steps.push_back({values[function.outputs[0].value].ToDoubles()[0]});
    for (const ir::Binding& weight : function.parameters) {
      const ir::ValueId id = module.gradients[weight.value];
      if (id == ir::kNoValue) continue;
      const std::vector<double> gradient = values[id].ToDoubles();
      for (size_t i = 0; i < gradient.size(); ++i) {
        trained.weights[weight.name][i] -= problem.learning_rate * gradient[i];
      }
    }
  }
  return trained;
}

void ExpectSame(const Trained& actual, const Trained& expected,
                double tolerance) {
  for (size_t step = 0; step < expected.steps.size(); ++step) {
    EXPECT_NEAR(actual.steps[step].loss, expected.steps[step].loss, tolerance);
  }
  for (const auto& [name, values] : expected.weights) {
    double worst = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double error = std::abs(actual.weights.at(name)[i] - values[i]);
      worst = error <= worst ? worst : error;
    }
    EXPECT_LE(worst, tolerance) << name;
  }
}

// Pins that make no sense must still give the right numbers.
std::string RandomPins(const ir::Function& function, std::mt19937& random) {
  std::string pins;
  for (const auto* bindings : {&function.parameters, &function.activations}) {
    for (const ir::Binding& binding : *bindings) {
      const int rank = function.TypeOf(binding.value).rank();
      if (rank == 0 || random() % 8 != 0) continue;
      const int split = static_cast<int>(random() % rank);
      absl::StrAppend(&pins, binding.name, "=");
      for (int dim = 0; dim < rank; ++dim) {
        absl::StrAppend(&pins, dim == 0 ? "[" : ",", dim == split ? "tp" : "_");
      }
      pins += "];";
    }
  }
  return pins;
}

TEST(DecoderTest, EveryStrategyGivesTheWholeBatchsStep) {
  std::mt19937 random(2);
  for (const auto family : {models::Family::kGpt, models::Family::kLlama}) {
    ASSERT_OK_AND_ASSIGN(const TrainingProblem problem, DecoderProblem(family));
    ASSERT_OK_AND_ASSIGN(const Trained expected, Interpret(problem));
    for (int trial = 0; trial < 8; ++trial) {
      const int stages = trial % 2 + 1;
      const std::string mesh = absl::StrCat(
          "dp=", 1 + random() % 2, ",pp=", stages, ",tp=", 2 + random() % 2);
      const std::string pins =
          family == models::Family::kGpt && trial < 3
              ? kMegatron
              : RandomPins(problem.module.function, random);
      const StepRequest strategy =
          On(mesh, pins,
             {.stage_axis = "pp",
              .interleave = 1 + static_cast<int>(random() % 2),
              .microbatches = stages << random() % 3,
              .zero = trial / 2,
              .recompute = static_cast<Recompute>(trial % 3)});
      SCOPED_TRACE(absl::StrCat("trial ", trial, " on ", mesh, ": ", pins));
      ASSERT_OK_AND_ASSIGN(const Trained trained, Train(problem, strategy));
      ExpectSame(trained, expected, 1e-4);
    }
  }
}

TEST(DecoderTest, MasterWeightsKeepStepsThatBfloat16Loses) {
  ASSERT_OK_AND_ASSIGN(TrainingProblem problem,
                       DecoderProblem(models::Family::kGpt));
  problem.learning_rate = 1e-3;
  ASSERT_OK_AND_ASSIGN(const Trained expected, Interpret(problem));
  ASSERT_OK(ops::LowerPrecision(problem.module.function,
                                {.retype_parameters = true}));
  ASSERT_OK_AND_ASSIGN(Trained trained,
                       Train(problem, On("dp=2,tp=2", kMegatron,
                                         {.microbatches = 2, .zero = 1})));
  // Bfloat16 has 8 bits, so it would round weights near 0.5 by up to 1e-3.
  for (size_t step = 0; step < expected.steps.size(); ++step) {
    EXPECT_NEAR(trained.steps[step].loss, expected.steps[step].loss, 0.03);
  }
  trained.steps = expected.steps;
  ExpectSame(trained, expected, 3e-5);
}

struct Traffic {
  std::map<StepKind, int> counts;
  size_t ops_after_first = 0;  // Those that the first collective can overlap.
};

// The collectives of tensors along one axis, in the GPT's one task.
absl::StatusOr<Traffic> StepTraffic(const StepRequest& strategy, int axis,
                                    TaskVariant variant,
                                    int64_t bucket_bytes = kBucketBytes) {
  REGATTA_ASSIGN_OR_RETURN(const TrainingProblem problem,
                           DecoderProblem(models::Family::kGpt));
  REGATTA_ASSIGN_OR_RETURN(const StepPlan plan,
                           PropagateStep(problem.module, strategy));
  REGATTA_ASSIGN_OR_RETURN(const StepLayout layout, LayOutStep(plan));
  REGATTA_ASSIGN_OR_RETURN(
      const RankProgram program,
      TaskProgram(layout, TaskIndex(0, true), variant, 0, bucket_bytes));
  Traffic traffic;
  for (const ir::Op& op : program.function.ops) {
    if (!traffic.counts.empty() && op.type == "matmul") {
      ++traffic.ops_after_first;
    }
    if (op.type != kReshardOp) continue;
    const ReshardStep& step = program.steps[op.attrs.Int("step")];
    if (Communicates(step.kind) && step.axes[0].axis == axis &&
        step.from.rank() > 0) {
      ++traffic.counts[step.kind];
    }
  }
  return traffic;
}

using Counts = std::map<StepKind, int>;

TEST(DecoderTest, TensorParallelismReducesTwiceForEachBlock) {
  ASSERT_OK_AND_ASSIGN(const Traffic traffic,
                       StepTraffic(On("dp=2,tp=2", kMegatron), 1, {}));
  // The embedding and the head add one each, and the loss three small ones.
  EXPECT_EQ(traffic.counts, (Counts{{StepKind::kAllReduce, 4 * kLayers + 5}}));
}

TEST(DecoderTest, GradientsAreReducedInBucketsByTheLastMicrobatch) {
  const StepRequest strategy = On("2", "", {.microbatches = 2});
  ASSERT_OK_AND_ASSIGN(Traffic traffic, StepTraffic(strategy, 0, {}));
  EXPECT_EQ(traffic.counts, Counts());
  ASSERT_OK_AND_ASSIGN(traffic, StepTraffic(strategy, 0, {true, true}));
  EXPECT_EQ(traffic.counts, (Counts{{StepKind::kAllReduce, 1}}));

  // Of about 17 KB, with the first under way while most layers remain.
  ASSERT_OK_AND_ASSIGN(traffic, StepTraffic(strategy, 0, {true, true}, 7000));
  EXPECT_GE(traffic.counts[StepKind::kAllReduce], 3);
  EXPECT_GE(traffic.ops_after_first, 8);
}

TEST(DecoderTest, ZeroScattersLargeGradientsAndGathersWeightsAgain) {
  ASSERT_OK_AND_ASSIGN(Traffic traffic,
                       StepTraffic(On("2", "", {.zero = 3}), 0, {}, 1024));
  EXPECT_GE(traffic.counts[StepKind::kReduceScatter], 4 * kLayers);
  EXPECT_GE(traffic.counts[StepKind::kAllGather], 8 * kLayers);
}

TEST(DecoderTest, RecomputingSavesLess) {
  ASSERT_OK_AND_ASSIGN(const TrainingProblem problem,
                       DecoderProblem(models::Family::kGpt));
  std::vector<int64_t> saved;
  for (const Recompute policy :
       {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
    ASSERT_OK_AND_ASSIGN(
        const Trained trained,
        Train(problem, On("2", "", {.stage_axis = "x", .recompute = policy})));
    saved.push_back(trained.memory[0].saved_bytes);
  }
  // The first stage has a layer, whose probabilities are 8x4x6x6 floats.
  EXPECT_GE(saved[0] - saved[1], 8 * 4 * 6 * 6 * 4);
  EXPECT_LT(saved[2], saved[1] / 2);
}

}  // namespace
}  // namespace regatta
