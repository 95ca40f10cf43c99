// Attention with a split sequence: its numbers, its memory and its balance.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/cost/report.h"
#include "auto_parallel/cost/shipped_clusters.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/partition/workload.h"
#include "auto_parallel/step/propagate_step.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/attention.h"
#include "ops/defs/example.h"
#include "ops/defs/flops.h"
#include "ops/passes/builder.h"
#include "ops/rewrite/lower.h"
#include "runtime/lower/order.h"
#include "runtime/step/testing/training_problem.h"

namespace regatta {
namespace {

using enum DataType;
using ir::ValueId;

constexpr int64_t kBatch = 2;
constexpr int64_t kHeads = 4;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kDepth = 4;

struct RingOptions {
  int64_t tokens = 0;
  int layers = 1;
  bool causal = true;
  int64_t window = 0;
  bool padding = false;
  bool documents = false;
  bool dense_mask = false;
  bool positions = false;
  bool hidden_rows = false;
  bool bias = false;  // Trained, and -1e9 all along some rows.
  bool dropout = false;
};

// Layers of attention with grouped queries, on the input "x".
class RingModel {
 public:
  explicit RingModel(const RingOptions& options) : options_(options) {
    const int64_t tokens = options.tokens;
    const TensorType type{kFloat32, {kBatch, tokens, kHeads * kDepth}};
    ValueId x = Input("x", source_.Data(type, -1, 1));
    if (options.padding) {
      masks_.key_mask =
          Input("real", source_.Data({kBool, {kBatch, tokens}}, 0, 1));
    }
    if (options.documents) {
      masks_.query_documents = masks_.key_documents =
          Input("documents", source_.Data({kInt64, {kBatch, tokens}}, 0, 2));
    }
    if (options.dense_mask) {
      masks_.mask = Input(
          "mask", source_.Data({kBool, {kBatch, 1, tokens, tokens}}, 0, 1));
    }
    const auto last = static_cast<double>(tokens - 1);
    if (options.positions) {
      masks_.query_positions = masks_.key_positions =
          Input("positions", source_.Data({kInt64, {kBatch, tokens}}, 0, last));
    }
    if (options.hidden_rows) {
      masks_.hidden_rows = Input(
          "hidden",
          source_.Data({kInt32, {kBatch, kKeyHeads, tokens, 4}}, 0, last));
    }
    if (options.bias) {
      const ValueId blind =
          Input("blind", source_.Data({kBool, {kBatch, 1, tokens, 1}}, 0, 1));
      masks_.bias =
          Op("add", {Weight("bias", {1, kHeads, tokens, tokens}),
                     Op("select", {blind, builder_.ScalarLike(x, -1e9),
                                   builder_.ScalarLike(x, 0)})});
    }
    if (options.dropout) {
      masks_.batch_counters = Counters(kBatch, kHeads * tokens * tokens);
      masks_.head_counters = Counters(kHeads, tokens * tokens);
      masks_.query_counters = Counters(tokens, tokens);
      masks_.key_counters = Counters(tokens, 1);
    }
    for (int layer = 0; layer < options.layers; ++layer) x = Layer(layer, x);
    const ValueId terms = Op("mul", {x, Input("y", source_.Data(type, -1, 1))});
    function().outputs = {
        {"loss", Op("reduce_sum", {terms}, {{"axes", Ints{0, 1, 2}}})}};
    EXPECT_OK(builder_.status());
    problem.learning_rate = 0.125;
  }

  TrainingProblem problem;

 private:
  ir::Function& function() { return problem.module.function; }

  ValueId Op(std::string_view type, const ir::ValueIds& inputs,
             ir::Attrs attrs = {}) {
    return builder_.Emit(type, inputs, std::move(attrs));
  }
  ValueId Input(const std::string& name, const Tensor& data) {
    problem.inputs.push_back(data);
    const ValueId value = function().AddValue(data.type());
    return function().inputs.emplace_back(name, value).value;
  }
  ValueId Weight(const std::string& name, const Shape& shape) {
    problem.weights[name] = source_.Data({kFloat32, shape}, -0.5, 0.5);
    problem.module.trainable.insert(name);
    const ValueId value = function().AddValue({kFloat32, shape});
    return function().parameters.emplace_back(name, value).value;
  }
  ValueId Counters(int64_t count, int64_t stride) {
    Ints counters(count);
    for (int64_t i = 0; i < count; ++i) counters[i] = i * stride;
    return builder_.IntVector(counters);
  }

  ValueId Layer(int layer, ValueId x) {
    const auto project = [&](std::string_view name, int64_t heads) {
      const ValueId weight =
          Weight(absl::StrCat(name, layer), {kHeads * kDepth, heads * kDepth});
      return Op("reshape", {Op("matmul", {x, weight})},
                {{"shape", Ints{kBatch, options_.tokens, heads, kDepth}}});
    };
    ops::AttentionOperands<ValueId> operands = masks_;
    operands.q = project("wq", kHeads);
    operands.k = project("wk", kKeyHeads);
    operands.v = project("wv", kKeyHeads);
    ir::Attrs attrs = {{"scale", 0.5},
                       {"causal", options_.causal},
                       {"window", options_.window},
                       {"dropout", options_.dropout ? 0.25 : 0.0},
                       {"seed", layer}};
    const std::vector<ValueId> inputs = operands.Pack(attrs);
    const ValueId mixed = builder_.Emit(ops::kAttentionOp, inputs, attrs);
    const ValueId y = Op(
        "add", {x, Op("reshape", {mixed}, {{"shape", builder_.ShapeOf(x)}})});
    function().activations.push_back({absl::StrCat("layer", layer), y});
    return y;
  }

  RingOptions options_;
  ops::ExampleSource source_{1};
  ops::Builder builder_{problem.module.function};
  ops::AttentionOperands<ValueId> masks_;
};

constexpr char kBySequence[] = "x=[_,sp,_];y=[_,sp,_]";

StepRequest OnRing(int ranks) {
  return On(absl::StrCat("sp=", ranks), kBySequence);
}

// Of the forward pass.
RankProgram ProgramOf(const RingModel& model, const StepRequest& request,
                      int rank) {
  const StepPlan plan = PropagateStep(model.problem.module, request).value();
  return Partition(plan.module().function, plan.forward, rank).value();
}

void ExpectSerialTraining(const RingOptions& options,
                          const std::vector<StepRequest>& requests) {
  const RingModel model(options);
  ASSERT_OK_AND_ASSIGN(const Trained serial, Train(model.problem, On("1")));
  for (const StepRequest& request : requests) {
    SCOPED_TRACE(
        absl::StrCat(options.tokens, " tokens on ", request.mesh.ToString()));
    EXPECT_TRUE(std::ranges::any_of(
        ProgramOf(model, request, 0).steps,
        [](const ReshardStep& step) { return step.kind == StepKind::kRing; }));
    ASSERT_OK_AND_ASSIGN(const Trained split, Train(model.problem, request));
    EXPECT_NEAR(split.steps[0].loss, serial.steps[0].loss, 1e-4);
    for (const auto& [name, expected] : serial.weights) {
      double largest = 1;
      for (const double x : expected) largest = std::max(largest, std::abs(x));
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_NEAR(split.weights.at(name)[i], expected[i], 5e-6 * largest)
            << name << " at " << i;
      }
    }
  }
}

TEST(RingTest, TrainsAsOneDeviceWithEachMask) {
  int count = 0;
  for (RingOptions options : std::vector<RingOptions>{
           {},
           {.window = 8, .hidden_rows = true},
           {.causal = false, .window = 3, .padding = true},
           {.documents = true, .dropout = true},
           {.window = 4, .dense_mask = true, .positions = true},
           {.bias = true},
           {.causal = false, .bias = true}}) {
    options.tokens = 13;
    ExpectSerialTraining(options, {OnRing(2 + ++count % 3)});
  }
}

// The smallest of the four blocks has three keys, so the first window reaches
// one block back and the second two.
TEST(RingTest, TrainsWithANarrowWindow) {
  ExpectSerialTraining({.tokens = 13, .window = 4, .dropout = true},
                       {OnRing(4)});
  ExpectSerialTraining({.tokens = 13, .window = 5, .bias = true},
                       {OnRing(4), On("a=2,b=2", "x=[_,b*a,_];y=[_,b*a,_]")});
}

TEST(RingTest, TrainsWhereRanksHaveNoRows) {
  ExpectSerialTraining({.tokens = 3, .padding = true, .bias = true},
                       {OnRing(2), OnRing(5)});
}

TEST(RingTest, TrainsUnderOtherSplitsToo) {
  ExpectSerialTraining(
      {.tokens = 11, .layers = 2, .padding = true, .dropout = true},
      {On("a=2,b=2", "x=[_,b*a,_];y=[_,b*a,_]"),
       On("dp=2,sp=2", "x=[dp,sp,_];y=[dp,sp,_]", {.zero = 3}),
       On("sp=3,tp=2", absl::StrCat(kBySequence, ";w*=[_,tp]")),
       On("sp=2", kBySequence, {.recompute = Recompute::kFull}),
       On("pp=2,sp=2", kBySequence, {.stage_axis = "pp", .microbatches = 2})});
}

TEST(RingTest, NoRankHoldsAllKeys) {
  constexpr int64_t kTokens = 512;
  const RingModel model({.tokens = kTokens});
  for (const TensorType& type :
       ProgramOf(model, OnRing(8), 3).function.values) {
    for (const int64_t size : type.shape) EXPECT_LE(size, kTokens / 8);
  }
}

// Keeping each turn's keys and values would add about a third. Gaps in the
// arena vary a little from rank to rank.
TEST(RingTest, ARanksMemoryFollowsItsOwnTokens) {
  const auto most_bytes = [](int ranks) {
    const RingModel model({.tokens = 128 * ranks});
    const Trained trained = Train(model.problem, OnRing(ranks)).value();
    int64_t most = 0;
    for (const StepBytes& memory : trained.memory) {
      most = std::max(most, memory.arena_bytes + memory.saved_bytes);
    }
    return static_cast<double>(most);
  };
  EXPECT_LE(most_bytes(16), 1.1 * most_bytes(8));
}

// Each rank's pairs of a query and a key, in one head.
Ints PairsOnEachRank(const RingOptions& options, int ranks) {
  const RingModel model(options);
  Ints pairs(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const ir::Function part = ProgramOf(model, OnRing(ranks), rank).function;
    for (const ir::Op& op : part.ops) {
      if (op.type != ops::kAttentionOp) continue;
      pairs[rank] += ops::FlopsOf(part, op) / (kBatch * kHeads * 4 * kDepth);
    }
  }
  return pairs;
}

TEST(RingTest, CausalWorkIsEven) {
  for (const int ranks : {2, 3, 4, 8}) {
    EXPECT_EQ(PairsOnEachRank({.tokens = 480}, ranks),
              Ints(ranks, 480 * 481 / 2 / ranks));
    // Some ranks must have a row more, which sees about half of the keys.
    const Ints uneven = PairsOnEachRank({.tokens = 509}, ranks);
    EXPECT_EQ(std::reduce(uneven.begin(), uneven.end()), 509 * 510 / 2);
    EXPECT_LE(std::ranges::max(uneven), 509 * 510 / 2 / ranks + 509);
  }
}

TEST(RingTest, AWindowLeavesNoRankAThirdOverItsShare) {
  for (const int64_t window : {1, 100, 240, 241, 300, 479}) {
    const Ints pairs = PairsOnEachRank({.tokens = 480, .window = window}, 4);
    const int64_t total = 480 * window - window * (window - 1) / 2;
    EXPECT_EQ(std::reduce(pairs.begin(), pairs.end()), total);
    EXPECT_LE(std::ranges::max(pairs), total / 3) << window;
  }
}

TEST(RingTest, KeysGoNoFurtherThanTheWindowReaches) {
  for (const auto& [window, turns] :
       {std::pair(1, 0), {2, 1}, {65, 1}, {66, 2}, {256, 4}}) {
    const RankProgram program =
        ProgramOf(RingModel({.tokens = 512, .window = window}), OnRing(8), 5);
    EXPECT_EQ(
        std::ranges::count(program.steps, StepKind::kRing, &ReshardStep::kind),
        2 * turns)
        << window;
  }
}

TEST(RingTest, TheNextBlockTravelsWhileThisOneIsRead) {
  RankProgram program = ProgramOf(RingModel({.tokens = 64}), OnRing(4), 1);
  SplitCollectives(program.steps, program.function, /*max_bytes_in_flight=*/1);
  int in_flight = 0;
  std::vector<int> during_attention;
  for (const ir::Op& op : program.function.ops) {
    in_flight += ReshardPartOf(op) == ReshardPart::kStart;
    in_flight -= ReshardPartOf(op) == ReshardPart::kWait;
    if (op.type == ops::kAttentionOp) during_attention.push_back(in_flight);
  }
  // Keys and values, but for the last turn.
  EXPECT_EQ(during_attention, (std::vector{2, 2, 2, 2, 2, 2, 2, 0, 0}));
}

Cluster FourCores() {
  Cluster cluster = cost::TypicalCore();
  cluster.devices = cluster.devices_per_node = 4;
  cluster.device.memory_bytes = 1 << 30;
  return cluster;
}

// `backward_floats` are those that the backward pass sends for each token.
void ExpectThePriceOfTheProgram(const RingOptions& options,
                                int64_t backward_floats) {
  const RingModel model(options);
  ASSERT_OK_AND_ASSIGN(const StepPlan plan,
                       PropagateStep(model.problem.module, OnRing(4)));
  ASSERT_OK_AND_ASSIGN(const CostReport report, ReportStep(plan, FourCores()));
  std::map<CollectiveCost::Phase, int64_t> priced;
  for (const CollectiveCost& collective : report.collectives) {
    if (collective.step.kind != StepKind::kRing) continue;
    EXPECT_GT(collective.seconds, 0);
    priced[collective.phase] += collective.count * collective.bytes;
  }
  const RankProgram program = ProgramOf(model, OnRing(4), 0);
  int64_t sent = 0;
  for (const Collective& collective : ListCollectives(program)) {
    if (collective.step->kind == StepKind::kRing) sent += collective.bytes;
  }
  EXPECT_EQ(priced[CollectiveCost::Phase::kForward], sent);
  EXPECT_EQ(priced[CollectiveCost::Phase::kBackward],
            kBatch * options.tokens / 4 * backward_floats * SizeOf(kFloat32));

  ASSERT_OK_AND_ASSIGN(const Trained trained, Train(model.problem, plan));
  const auto arena = static_cast<double>(trained.memory[1].arena_bytes +
                                         trained.memory[1].saved_bytes);
  const MemoryBreakdown& memory = report.memory;
  EXPECT_NEAR(memory.activations + memory.transient + memory.buffers, arena,
              0.2 * arena);
}

TEST(RingTest, ThePriceHasItsMessagesAndItsMemory) {
  // Into zigzag order or out of it go q, g and dq, and two numbers for each of
  // their rows. Keys, values and their gradients move four times.
  ExpectThePriceOfTheProgram(
      {.tokens = 1024}, kHeads * (3 * kDepth + 2) + 16 * kKeyHeads * kDepth);
  // Keys and values go to the next rank, and their gradients there and back.
  ExpectThePriceOfTheProgram({.tokens = 1024, .window = 100},
                             6 * kKeyHeads * kDepth);
}

// A ring of short blocks spends its time on launches.
TEST(RingTest, ThePriceHasAboutAllItsKernels) {
  const RingModel model({.tokens = 64});
  Cluster cluster = FourCores();
  cluster.device.launch_seconds = 1;
  ASSERT_OK_AND_ASSIGN(const StepPlan plan,
                       PropagateStep(model.problem.module, OnRing(4)));
  ASSERT_OK_AND_ASSIGN(const CostReport report, ReportStep(plan, cluster));
  ir::Function lowered = ProgramOf(model, OnRing(4), 1).function;
  ASSERT_OK(LowerForTarget(lowered, cluster.device.target(), {}).status());
  const auto kernels = static_cast<double>(
      std::ranges::count_if(lowered.ops, [](const ir::Op& op) {
        return op.type != kReshardOp && op.type != "constant" &&
               op.type != "reshape";
      }));
  EXPECT_NEAR(report.time.forward, kernels, 0.25 * kernels);
}

}  // namespace
}  // namespace regatta
