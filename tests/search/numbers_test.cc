// Searched plans give the unsplit numbers.

#include <cstdint>
#include <vector>

#include "auto_parallel/search/search.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "runtime/step/testing/inference_calls.h"
#include "runtime/step/testing/training_problem.h"
#include "tests/property/program_trial.h"
#include "tests/search/random_case.h"

namespace regatta {
namespace {

// So slow that even tiny ops are worth splitting.
Cluster SlowCluster(int64_t devices, ops::ExampleSource& random) {
  Cluster cluster = RandomCluster(devices, random);
  cluster.device.element_operations = cluster.device.float32_flops =
      random.Pick({1e5, 1e6, 1e7});
  return cluster;
}

TEST(NumbersTest, RandomPrograms) {
  int split = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    const ProcessMesh mesh =
        *ProcessMesh::Parse(random.Pick({"2", "3", "2x2", "2x3"}));
    ASSERT_OK_AND_ASSIGN(Trial trial, ProgramTrial(mesh, seed));
    ASSERT_OK_AND_ASSIGN(
        SearchResult found,
        SearchPlan(
            InferenceOf(trial.function), {mesh},
            {.cluster = SlowCluster(mesh.size(), random), .effort = 0.2}));
    split += found.plan.forward.Fingerprint() !=
                     Plan(trial.function, mesh).Fingerprint()
                 ? 1
                 : 0;
    trial.plan = std::move(found.plan.forward);
    EXPECT_OK(RunTrialInProcess(trial));
  }
  EXPECT_GT(split, 100);
}

TrainingProblem WithData(ir::Module module, ops::ExampleSource& random) {
  TrainingProblem problem{.module = std::move(module), .learning_rate = 0.01};
  const ir::Function& function = problem.module.function;
  for (const ir::Binding& weight : function.parameters) {
    problem.weights[weight.name] =
        random.Data(function.TypeOf(weight.value), -0.125, 0.125);
  }
  problem.inputs = {
      random.Data(function.TypeOf(function.inputs[0].value), -1, 1)};
  return problem;
}

TEST(NumbersTest, Training) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    const TrainingProblem problem =
        WithData(ResidualBlocks(std::vector<int64_t>(random.Int(1, 4), 4),
                                random.Pick({1, 3, 4}), random.Pick({5, 6})),
                 random);
    SearchOptions options{
        .cluster = SlowCluster(random.Pick({2, 3, 4, 6}), random),
        .effort = 0.3};
    ASSERT_OK_AND_ASSIGN(SearchResult found,
                         SearchPlan(problem.module, {}, options));
    if (random.Bool()) {
      options.memory_limit = found.summary.price.peak_bytes_per_device * 3 / 4;
      ASSERT_OK_AND_ASSIGN(found, SearchPlan(problem.module, {}, options));
    }
    ASSERT_OK_AND_ASSIGN(const Trained expected, Train(problem, On("1")));
    ASSERT_OK_AND_ASSIGN(const Trained trained, Train(problem, found.plan));
    for (const auto& [name, weight] : expected.weights) {
      for (size_t i = 0; i < weight.size(); ++i) {
        ASSERT_NEAR(trained.weights.at(name)[i], weight[i], 1e-5) << name;
      }
    }
  }
}

TEST(NumbersTest, PipelinesOfInference) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    const TrainingProblem problem = WithData(
        InferenceOf(ResidualBlocks(std::vector<int64_t>(random.Int(3, 5), 4), 4,
                                   6, /*has_loss=*/false)
                        .function),
        random);
    const StepRequest request =
        On(random.Pick({"2", "3", "2x2"}), "", {.stage_axis = "x"});
    ASSERT_OK_AND_ASSIGN(
        const SearchResult found,
        SearchPlan(problem.module, request,
                   {.cluster = SlowCluster(request.mesh.size(), random),
                    .effort = 0.1}));
    ASSERT_OK_AND_ASSIGN(const StepPlan unsplit,
                         PropagateStep(problem.module, On("1")));
    ASSERT_OK_AND_ASSIGN(const Inferred expected,
                         Infer(problem.weights, {{&unsplit, problem.inputs}}));
    ASSERT_OK_AND_ASSIGN(
        const Inferred staged,
        Infer(problem.weights, {{&found.plan, problem.inputs}}));
    const Tensor& want = expected.results[0][0];
    const Tensor& got = staged.results[0][0];
    ASSERT_EQ(got.type(), want.type());
    for (int64_t i = 0; i < want.num_elements(); ++i) {
      ASSERT_NEAR(got.data<float>()[i], want.data<float>()[i], 1e-5);
    }
  }
}

}  // namespace
}  // namespace regatta
