// Random programs give the interpreter's results in stages and microbatches.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/step/compare.h"
#include "runtime/step/testing/inference_calls.h"
#include "runtime/step/testing/training_problem.h"
#include "tests/property/program_trial.h"

namespace regatta {
namespace {

TEST(RandomPipelineTest, GivesTheSerialResults) {
  int with_microbatches = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    ops::ExampleSource random(seed);
    ASSERT_OK_AND_ASSIGN(const Trial trial, ProgramTrial(On("1").mesh, seed));

    // All inputs but the first become weights.
    ir::Module module{.function = trial.function, .num_results = 2};
    ir::Function& function = module.function;
    std::map<std::string, Tensor> weights;
    for (size_t i = 1; i < function.inputs.size(); ++i) {
      const std::string name = "w" + std::to_string(i);
      function.parameters.push_back({name, function.inputs[i].value});
      weights[name] = trial.inputs[i];
    }
    function.inputs.resize(1);

    const int64_t rows = trial.inputs[0].shape()[0];
    int64_t count = random.Int(2, 3);
    while (count < rows && rows % count != 0) ++count;
    if (count > rows) count = 1;
    if (count > 1) ++with_microbatches;
    const StepRequest request =
        On(random.Pick({"pp=1", "pp=2", "pp=3", "dp=2,pp=2"}), "",
           {.stage_axis = "pp",
            .interleave = static_cast<int>(random.Int(1, 2)),
            .microbatches = count});
    const auto propagate = [&](const ir::Function& part, int stage_axis) {
      return Propagate(part, StageMesh(request.mesh, stage_axis), {});
    };
    ASSERT_OK_AND_ASSIGN(StepPlan plan,
                         OutlineStep(std::move(module), request, propagate));
    const int ops = static_cast<int>(plan.module().function.ops.size());
    for (int op = 0; op < ops; ++op) {
      plan.op_chunks.push_back(op * plan.chunks() / ops);
    }
    ASSERT_OK_AND_ASSIGN(
        const Inferred inferred,
        Infer(weights, {{&plan, {trial.inputs[0]}}}, [&](Communicator& world) {
          return NewCpuDevice(world, {.fuse = trial.fuse});
        }));
    for (size_t i = 0; i < trial.expected.size(); ++i) {
      ASSERT_EQ(inferred.results[0][i].type(), trial.expected[i].type());
      Difference difference =
          Compare(inferred.results[0][i], trial.expected[i]);
      difference.largest_value = std::max(difference.largest_value, 1.0);
      EXPECT_FALSE(difference.Exceeds(1e-4)) << difference.max_abs_error;
    }
  }
  EXPECT_GT(with_microbatches, 200);
}

}  // namespace
}  // namespace regatta
