// Times propagation and partitioning of a deep transformer with Megatron's
// pins, for inference and for training.

#include <sys/resource.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "auto_parallel/partition/tasks/task_program.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/step_plan.h"
#include "benchmark/benchmark.h"
#include "ops/passes/builder.h"

namespace regatta {
namespace {

using ir::ValueId;

constexpr int64_t kBatch = 128;
constexpr int64_t kTokens = 512;
constexpr int64_t kHidden = 4096;
constexpr char kPins[] = "*.qkv=[_,y];*.fc=[_,y];*.proj=[y,_]";

class Transformer {
 public:
  // With `varied`, no two layers have the same sizes, so little that is worked
  // out for one helps with another.
  Transformer(int64_t op_count, bool varied) {
    ValueId x =
        function.AddValue({DataType::kFloat32, {kBatch, kTokens, kHidden}});
    function.inputs.push_back({"x", x});
    for (int64_t layer = 0; std::ssize(function.ops) < op_count; ++layer) {
      const int64_t width = 64 + (varied ? layer : 0);
      x = builder_.Emit("add", {x, Attention(Normalise(x), width)});
      const ValueId wide = Linear(Normalise(x), "fc", 256 * width);
      x = builder_.Emit(
          "add", {x, Linear(builder_.Emit("gelu", {wide}), "proj", kHidden)});
    }
    function.outputs.push_back({"y", x});
  }

  ir::Function function;

 private:
  ValueId Weight(std::string_view kind, Shape shape) {
    const ValueId value =
        function.AddValue({DataType::kFloat32, std::move(shape)});
    function.parameters.push_back({absl::StrCat(value, ".", kind), value});
    return value;
  }

  ValueId Normalise(ValueId x) {
    return builder_.Emit(
        "layer_norm", {x, Weight("scale", {kHidden}), Weight("b", {kHidden})},
        {{"begin_axis", 2}, {"epsilon", 1e-5}});
  }

  ValueId Linear(ValueId x, std::string_view kind, int64_t size) {
    const ValueId weight = Weight(kind, {builder_.Dim(x, -1), size});
    return builder_.Emit(
        "add", {builder_.Emit("matmul", {x, weight}), Weight("b", {size})});
  }

  ValueId SwapHeads(ValueId x) {
    return builder_.Emit("transpose", {x}, {{"perm", Ints{0, 2, 1, 3}}});
  }

  ValueId Attention(ValueId x, int64_t head_size) {
    constexpr int64_t kHeads = 64;
    const Shape merged = {kBatch, kTokens, kHeads * head_size};
    const ValueId qkv = Linear(x, "qkv", 3 * merged[2]);
    const auto part = [&](int64_t index) {
      const ValueId slice =
          builder_.Emit("slice", {qkv},
                        {{"starts", Ints{0, 0, index * merged[2]}},
                         {"sizes", merged},
                         {"steps", Ints{1, 1, 1}}});
      return SwapHeads(
          builder_.Emit("reshape", {slice},
                        {{"shape", Ints{kBatch, kTokens, kHeads, head_size}}}));
    };
    ValueId y =
        builder_.Emit("matmul", {part(0), part(1)}, {{"transpose_b", true}});
    y = builder_.Emit("softmax", {y}, {{"axis", 3}});
    y = SwapHeads(builder_.Emit("matmul", {y, part(2)}));
    return Linear(builder_.Emit("reshape", {y}, {{"shape", merged}}), "proj",
                  kHidden);
  }

  ops::Builder builder_{function};
};

void PropagateAndPartition(benchmark::State& state) {
  const Transformer model(state.range(0), state.range(2) != 0);
  const ProcessMesh mesh =
      ProcessMesh::Parse(state.range(1) == 8 ? "2x4" : "64x64").value();
  const std::vector<Pin> pins = ParsePins(kPins).value();
  while (state.KeepRunning()) {
    const Plan plan = Propagate(
        model.function, mesh, ResolvePins(pins, model.function, mesh).value());
    RankProgram program =
        Partition(model.function, plan, mesh.size() - 1).value();
    benchmark::DoNotOptimize(program);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  state.counters["peak_MiB_so_far"] =
      static_cast<double>(usage.ru_maxrss) / 1024;
}

BENCHMARK(PropagateAndPartition)
    ->ArgNames({"ops", "devices", "varied"})
    ->ArgsProduct({{10'000, 100'000}, {8, 4096}, {0, 1}})
    ->Unit(benchmark::kMillisecond);

// From the loss to the first rank's programs, with 4 microbatches on 2 stages.
void PlanAndPartitionTraining(benchmark::State& state) {
  ir::Module module{Transformer(state.range(0), false).function};
  ir::Function& function = module.function;
  function.outputs[0].value = ops::Builder(function).Emit(
      "reduce_sum", {function.outputs[0].value}, {{"axes", Ints{0, 1, 2}}});
  for (const ir::Binding& weight : function.parameters) {
    module.trainable.insert(weight.name);
  }
  const StepRequest strategy{.mesh = ProcessMesh::Parse("2x4x2").value(),
                             .pins = ParsePins(kPins).value(),
                             .stage_axis = "z",
                             .interleave = static_cast<int>(state.range(1)),
                             .microbatches = 4,
                             .zero = 1};
  while (state.KeepRunning()) {
    const StepPlan plan = PropagateStep(module, strategy).value();
    const StepLayout layout = LayOutStep(plan).value();
    for (int chunk = 0; chunk < plan.chunks(); chunk += plan.stages()) {
      for (const bool backward : {false, true}) {
        RankProgram program =
            TaskProgram(layout, TaskIndex(chunk, backward),
                        {.adds = backward, .reduces = backward}, 0)
                .value();
        benchmark::DoNotOptimize(program);
      }
    }
  }
}

BENCHMARK(PlanAndPartitionTraining)
    ->ArgNames({"ops", "interleave"})
    ->ArgsProduct({{10'000, 100'000}, {1, 32}})
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace regatta

BENCHMARK_MAIN();
