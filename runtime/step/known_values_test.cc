// Small training steps whose results are plain arithmetic.

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/partition/tasks/step_layout.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ir/core/control_flow.h"
#include "ops/collective/communicator.h"
#include "ops/passes/builder.h"
#include "runtime/step/testing/forwarding_device.h"
#include "runtime/step/testing/training_problem.h"

namespace regatta {
namespace {

using ir::ValueId;
using Doubles = std::vector<double>;

class StepTest : public testing::Test {
 protected:
  ir::Function& function() { return problem_.module.function; }

  ValueId Input(const std::string& name, const Shape& shape,
                const Doubles& values, DataType dtype = DataType::kFloat32) {
    problem_.inputs.push_back(Tensor::FromDoubles({dtype, shape}, values));
    function().inputs.push_back({name, function().AddValue({dtype, shape})});
    return function().inputs.back().value;
  }
  ValueId Weight(const std::string& name, const Shape& shape,
                 const Doubles& values, bool trainable = true,
                 DataType dtype = DataType::kFloat32) {
    const TensorType type{dtype, shape};
    problem_.weights[name] = Tensor::FromDoubles(type, values);
    if (trainable) problem_.module.trainable.insert(name);
    function().parameters.push_back({name, function().AddValue(type)});
    return function().parameters.back().value;
  }
  ValueId Named(const std::string& name, ValueId value) {
    function().activations.push_back({name, value});
    return value;
  }
  ValueId Op(std::string_view type, const ir::ValueIds& inputs,
             ir::Attrs attrs = {}) {
    return builder_.Emit(type, inputs, std::move(attrs));
  }
  ValueId Number(double value) {
    return builder_.Scalar(DataType::kFloat32, value);
  }
  ValueId Sum(ValueId value) {
    Ints axes;
    for (int i = 0; i < builder_.RankOf(value); ++i) axes.push_back(i);
    return Op("reduce_sum", {value}, {{"axes", axes}});
  }
  void Loss(ValueId value) {
    ASSERT_OK(builder_.status());
    function().outputs = {{"loss", value}};
  }

  // Each of the layers multiplies a row of 64 by the identity.
  void AddChain(int layers, int64_t rows) {
    constexpr int64_t kWidth = 64;
    ValueId x = Input("x", {rows, kWidth}, Doubles(rows * kWidth, 0.5));
    Doubles identity(kWidth * kWidth);
    for (int64_t i = 0; i < kWidth; ++i) identity[i * (kWidth + 1)] = 1;
    for (int i = 0; i < layers; ++i) {
      const std::string name = "w" + std::to_string(i);
      x = Op("tanh",
             {Op("matmul", {x, Weight(name, {kWidth, kWidth}, identity)})});
    }
    Loss(Sum(x));
  }

  static void ExpectNear(const Doubles& actual, const Doubles& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_NEAR(actual[i], expected[i], 1e-5) << "element " << i;
    }
  }

  ValueId ScaledRows() {
    return Named("rows", Op("mul", {Input("x", {4}, {1, 2, 3, 6}),
                                    Weight("w", {}, {1})}));
  }

  // The first loss and the last weights. A pipeline is cut after "rows".
  void ExpectUnderEverySplit(double loss,
                             const std::map<std::string, Doubles>& weights) {
    for (const int64_t count : {1, 2, 4}) {
      const StepRequest plain{.microbatches = count};
      StepRequest staged{
          .stage_axis = "pp", .chunk_ends = {"rows"}, .microbatches = count};
      std::vector strategies{On("1", "", plain), On("2", "", plain),
                             On("pp=2", "", staged)};
      staged.zero = 3;
      staged.recompute = Recompute::kFull;
      strategies.push_back(On("dp=2,pp=2", "", staged));
      for (const StepRequest& strategy : strategies) {
        SCOPED_TRACE(strategy.mesh.ToString() + " / " + std::to_string(count));
        ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, strategy));
        EXPECT_NEAR(trained.steps[0].loss, loss, 1e-5);
        for (const auto& [name, values] : weights) {
          ExpectNear(trained.weights[name], values);
        }
      }
    }
  }

  int Rounds() {
    const StepRequest halves = On("1", "", {.microbatches = 2});
    return LayOutStep(PropagateStep(problem_.module, halves).value())->rounds;
  }

  // The masked mean of token losses [4] and [1,1,1], which are w times the
  // input.
  void ExpectMaskedMean() {
    for (const char* mesh : {"1", "2"}) {
      ASSERT_OK_AND_ASSIGN(Trained trained,
                           Train(problem_, On(mesh, "", {.microbatches = 2})));
      EXPECT_NEAR(trained.steps[0].loss, 1.75, 1e-6);
      ExpectNear(trained.weights["w"], {1 - 1.75});
    }
  }
  ValueId TokenLosses() {
    return Op("mul", {Input("x", {4, 2}, {4, 0, 0, 0, 1, 1, 0, 1}),
                      Weight("w", {1}, {1})});
  }
  ValueId PositiveMask(ValueId value) {
    return Op("cast", {Op("less", {Number(0), value})},
              {{"dtype", DataType::kFloat32}});
  }

  // if count == 0: sum(losses * mask), else: sum(losses * mask) / count.
  ValueId GuardedMean(ValueId losses, ValueId mask) {
    const ValueId count = Sum(mask);
    ir::Op branching{std::string(ir::kIfOp),
                     {Op("equal", {count, Number(0)}), losses, mask, count}};
    for (const bool divides : {false, true}) {
      auto branch = std::make_shared<ir::Function>();
      ir::ValueIds in;
      for (const ValueId input : branching.inputs) {
        in.push_back(branch->AddValue(function().TypeOf(input)));
        branch->inputs.push_back({"", in.back()});
      }
      ops::Builder inner(*branch);
      const ValueId sum =
          inner.Emit("reduce_sum", {inner.Emit("mul", {in[1], in[2]})},
                     {{"axes", Ints{0, 1}}});
      branch->outputs = {{"", divides ? inner.Emit("div", {sum, in[3]}) : sum}};
      branching.regions.push_back(branch);
    }
    return function().AddOp(branching, {{DataType::kFloat32}})[0];
  }

  TrainingProblem problem_;
  ops::Builder builder_{problem_.module.function};
};

TEST_F(StepTest, BatchStatisticsSpanUnevenShards) {
  const ValueId x = Input("x", {3}, {0, 0, 3});
  const ValueId running = Weight("running", {}, {10}, false);
  const ValueId mean = Op("div", {Sum(x), Number(3)});
  Loss(Op("mul", {mean, Weight("w", {}, {1})}));
  function().outputs.push_back({"running", Op("add", {running, mean})});
  problem_.steps = 2;
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, On("2")));
  EXPECT_NEAR(trained.steps[0].loss, 1, 1e-6);
  ExpectNear(trained.weights["running"], {12});
}

TEST_F(StepTest, ABroadcastWeightsGradientIsSummedOverTheRanks) {
  Loss(Sum(Op("matmul", {Input("x", {2, 1, 2}, {1, 2, 10, 20}),
                         Weight("y", {1, 2, 1}, {0, 0})})));
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, On("2")));
  ExpectNear(trained.weights["y"], {-11, -22});
}

TEST_F(StepTest, AGradientPassesAReductionUnchanged) {
  const ValueId y =
      Op("matmul", {Input("x", {1, 2}, {1, 2}), Weight("w", {2, 1}, {3, 4})});
  Loss(Sum(Op("mul", {y, y})));
  // The second mesh repeats the calculation three times.
  for (const char* mesh : {"2", "2x3"}) {
    ASSERT_OK_AND_ASSIGN(Trained trained,
                         Train(problem_, On(mesh, "x=[_,x];w=[x,_]")));
    EXPECT_NEAR(trained.steps[0].loss, 121, 1e-4);
    ExpectNear(trained.weights["w"], {3 - 22, 4 - 44});
  }
}

TEST_F(StepTest, ClippingSeesBothStages) {
  const ValueId first = Named(
      "first", Op("mul", {Input("three", {1}, {3}), Weight("a", {1}, {0})}));
  const ValueId second =
      Op("mul", {Input("four", {1}, {4}), Weight("b", {1}, {0})});
  Loss(Sum(Op("add", {first, second})));
  problem_.optimizer.clip_norm = 1;
  ASSERT_OK_AND_ASSIGN(
      Trained trained,
      Train(problem_,
            On("2", "", {.stage_axis = "x", .chunk_ends = {"first"}})));
  EXPECT_NEAR(trained.steps[0].gradient_norm, 5, 1e-6);
  ExpectNear(trained.weights["a"], {-0.6});
  ExpectNear(trained.weights["b"], {-0.8});
}

TEST_F(StepTest, TheNormCountsEachElementOnce) {
  const ValueId x = Input("x", {3}, {1, 2, 2});
  Loss(Op("add", {Sum(Op("mul", {x, Weight("split", {3}, {0, 0, 0})})),
                  Op("mul", {Number(4), Weight("whole", {}, {0})})}));
  problem_.optimizer.clip_norm = 100;
  for (int zero = 0; zero <= 3; ++zero) {
    ASSERT_OK_AND_ASSIGN(
        Trained trained,
        Train(problem_, On("2x2", "x=[x];split=[x]", {.zero = zero})));
    EXPECT_NEAR(trained.steps[0].gradient_norm, 5, 1e-6) << zero;
    ExpectNear(trained.weights["split"], {-1, -2, -2});
  }
}

TEST_F(StepTest, AnEmbeddingTiedAcrossStagesGetsOneUpdate) {
  // The loss is (t0 + t0 + t1 + t2) * (t0 + t1 + t2) = 7 * 6.
  const ValueId table = Weight("table", {3, 1}, {1, 2, 3});
  const ValueId rows = Named(
      "rows",
      Op("gather", {table, Input("ids", {4}, {0, 1, 0, 2}, DataType::kInt64)},
         {{"axis", 0}}));
  Loss(Sum(Op("matmul", {rows, table}, {{"transpose_b", true}})));
  problem_.optimizer = {.kind = ops::OptimizerKind::kMomentum, .clip_norm = 99};
  for (int zero = 0; zero <= 3; ++zero) {
    ASSERT_OK_AND_ASSIGN(Trained trained,
                         Train(problem_, On("pp=2,dp=2", "",
                                            {.stage_axis = "pp",
                                             .chunk_ends = {"rows"},
                                             .microbatches = 2,
                                             .zero = zero})));
    EXPECT_NEAR(trained.steps[0].loss, 42, 1e-5);
    EXPECT_NEAR(trained.steps[0].gradient_norm, std::hypot(19, 13, 13), 1e-4);
    ExpectNear(trained.weights["table"], {1 - 19, 2 - 13, 3 - 13});
  }
}

TEST_F(StepTest, MicrobatchesShareACountFromTheData) {
  const ValueId losses = TokenLosses();
  Loss(Op("div", {Sum(losses), Sum(PositiveMask(function().inputs[0].value))}));
  ExpectMaskedMean();
}

TEST_F(StepTest, MicrobatchesShareACountFromTheLosses) {
  const ValueId losses = TokenLosses();
  Loss(Op("div", {Sum(losses), Sum(PositiveMask(losses))}));
  ExpectMaskedMean();
}

TEST_F(StepTest, MicrobatchesTakeOneBranchByTheData) {
  const ValueId losses = TokenLosses();
  Loss(GuardedMean(losses, PositiveMask(function().inputs[0].value)));
  ExpectMaskedMean();
}

TEST_F(StepTest, MicrobatchesTakeOneBranchByTheLosses) {
  const ValueId losses = TokenLosses();
  Loss(GuardedMean(losses, PositiveMask(losses)));
  ExpectMaskedMean();
}

TEST_F(StepTest, MicrobatchesTakeASumIntoABranch) {
  const ValueId losses = TokenLosses();
  const ValueId mask = PositiveMask(function().inputs[0].value);
  // One sum comes from outside the branch, and one is made inside it.
  const ValueId sum = Sum(losses);
  ir::Op branching{std::string(ir::kIfOp),
                   {Op("less", {Number(0), Sum(mask)}), sum, losses}};
  for (const bool is_taken : {true, false}) {
    auto branch = std::make_shared<ir::Function>();
    for (const ValueId input : branching.inputs) {
      branch->inputs.push_back(
          {"", branch->AddValue(function().TypeOf(input))});
    }
    ops::Builder inner(*branch);
    const ValueId own = inner.Emit("reduce_sum", {2}, {{"axes", Ints{0, 1}}});
    branch->outputs = {{"", is_taken ? inner.Emit("add", {1, own}) : 1}};
    branching.regions.push_back(branch);
  }
  Loss(Op("div",
          {function().AddOp(branching, {{DataType::kFloat32}})[0], Number(8)}));
  ExpectMaskedMean();
}

TEST_F(StepTest, MicrobatchesKeepTheRootOfASum) {
  const ValueId y = Op("mul", {Input("x", {2}, {3, 4}), Weight("w", {1}, {2})});
  Loss(Op("sqrt", {Sum(Op("mul", {y, y}))}));
  ASSERT_OK_AND_ASSIGN(Trained trained,
                       Train(problem_, On("1", "", {.microbatches = 2})));
  EXPECT_NEAR(trained.steps[0].loss, 10, 1e-5);
  ExpectNear(trained.weights["w"], {2 - 5});
}

TEST_F(StepTest, MicrobatchesMustDivideTheBatch) {
  Loss(Sum(Op("mul", {Input("x", {2, 1}, {3, 4}), Weight("w", {1}, {2})})));
  EXPECT_TRUE(FailsWith(Train(problem_, On("1", "", {.microbatches = 3})),
                        "a batch of 2 does not divide into 3"));
}

TEST_F(StepTest, ARatioOfSumsTakesOneMoreRound) {
  const ValueId y = ScaledRows();
  // 12w / (50w^2 + 1)
  Loss(Op("div", {Sum(y), Op("add", {Sum(Op("mul", {y, y})), Number(1)})}));
  ExpectUnderEverySplit(12.0 / 51, {{"w", {1 - 12.0 * (1 - 50) / 51 / 51}}});
  EXPECT_EQ(Rounds(), 2);
}

TEST_F(StepTest, ASumMayFeedTheRows) {
  const ValueId y = ScaledRows();
  const ValueId centred = Op("sub", {y, Op("div", {Sum(y), Number(4)})});
  // w * (-2 * 1 - 1 * 2 + 0 * 3 + 3 * 6)
  Loss(Sum(Op("mul", {centred, function().inputs[0].value})));
  ExpectUnderEverySplit(14, {{"w", {1 - 14}}});
}

TEST_F(StepTest, SumsMayFeedEachOther) {
  ValueId y = ScaledRows();
  // w * x, then w^2 * x, then w^4 * x
  for (int i = 0; i < 2; ++i)
    y = Op("mul", {y, Op("div", {Sum(y), Number(12)})});
  Loss(Op("div", {Sum(y), Number(12)}));
  ExpectUnderEverySplit(1, {{"w", {1 - 4}}});
}

TEST_F(StepTest, AnOpThatMixesRowsSeesThemAll) {
  // w * (1 + 3 + 6 + 12)
  Loss(Sum(Op("cumsum", {ScaledRows()}, {{"axis", 0}})));
  ExpectUnderEverySplit(22, {{"w", {1 - 22}}});
}

TEST_F(StepTest, EqualMaximaShareTheirGradientAcrossMicrobatches) {
  const ValueId y = Named("rows", Op("mul", {Input("x", {4}, {3, 3, 3, 1}),
                                             Weight("w", {4}, {1, 1, 1, 1})}));
  Loss(Op("reduce_max", {y}, {{"axes", Ints{0}}}));
  ExpectUnderEverySplit(3, {{"w", {0, 0, 0, 1}}});
}

TEST_F(StepTest, RowsThatPickFromThemselvesNeedNoMoreRounds) {
  const ValueId table = Op("reshape", {TokenLosses()}, {{"shape", Ints{8}}});
  const ValueId column = Op("gather",
                            {builder_.IntVector({0, 1}),
                             Input("i", {4}, {0, 1, -1, 1}, DataType::kInt64)},
                            {{"axis", 0}, {"from_end", true}});
  const ValueId places = Op("add", {builder_.IntVector({0, 2, 4, 6}), column});
  Loss(Sum(Named("rows", Op("gather", {table, places}, {{"axis", 0}}))));
  ExpectUnderEverySplit(4 + 0 + 1 + 1, {{"w", {1 - 6}}});
  EXPECT_EQ(Rounds(), 1);
}

TEST_F(StepTest, StateChangesOnceAStepWhoeverReadsIt) {
  const ValueId gain = Weight("gain", {}, {2}, false);
  const ValueId calls = Weight("calls", {}, {0}, false, DataType::kInt32);
  Weight("last", {}, {0}, false);
  const ValueId y =
      Named("rows", Op("mul", {Op("mul", {Input("x", {4}, {1, 2, 3, 6}), gain}),
                               Weight("w", {}, {1})}));
  // 12 * gain^2 * w
  Loss(Sum(Op("mul", {y, gain})));
  const ValueId sum = Op("stop_gradient", {Sum(y)});
  function().outputs.push_back({"gain", Op("div", {sum, Number(48)})});
  function().outputs.push_back(
      {"calls", Op("add", {calls, builder_.ScalarLike(calls, 1)})});
  function().outputs.push_back({"last", gain});
  problem_.steps = 2;
  // After the first step, w is -47 and the gain is 1/2.
  ExpectUnderEverySplit(48, {{"w", {-47 - 3}},
                             {"gain", {12 * 0.5 * -47 / 48}},
                             {"calls", {2}},
                             {"last", {0.5}}});
}

TEST_F(StepTest, EachMicrobatchUpdatesARunningStatisticInAllStages) {
  ValueId running = Weight("running", {}, {0}, false);
  const auto normalize = [&](ValueId rows) {
    builder_.SetOrigin(std::make_shared<ir::Origin>("batch_norm", "norm"));
    const ValueId mean = Op("div", {Sum(rows), Number(4)});
    running = Op("add", {Op("mul", {running, Number(0.5)}), mean});
    rows = Op("sub", {rows, mean});
    builder_.SetOrigin(nullptr);
    return rows;
  };
  const ValueId y =
      Op("mul", {Input("x", {4}, {0, 2, 10, 14}), Weight("w", {}, {1})});
  Loss(Sum(normalize(Named("rows", Op("abs", {normalize(y)})))));
  function().outputs.push_back({"running", running});
  StepRequest strategy = On("2", "",
                            {.stage_axis = "x",
                             .chunk_ends = {"rows"},
                             .microbatches = 2,
                             .allow_batch_statistics = true});
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, strategy));
  // The means are 1 and 1 in the first microbatch, and then 12 and 2.
  ExpectNear(trained.weights["running"], {1.0 / 8 + 1.0 / 4 + 12.0 / 2 + 2});

  const ValueId copy = Weight("copy", {}, {0}, false);
  function().outputs.push_back({"copy", Op("add", {copy, running})});
  EXPECT_TRUE(FailsWith(Train(problem_, strategy), "would change 'copy'"));
}

TEST_F(StepTest, AnyNumberOfMicrobatchesIsInterleaved) {
  AddChain(4, 6);
  double value = 0.5;
  for (int layer = 0; layer < 4; ++layer) value = std::tanh(value);
  for (const int64_t count : {1, 3}) {
    ASSERT_OK_AND_ASSIGN(
        Trained trained,
        Train(problem_,
              On("2", "",
                 {.stage_axis = "x", .interleave = 2, .microbatches = count})));
    EXPECT_NEAR(trained.steps[0].loss, 6 * 64 * value, 1e-3);
  }
}

TEST_F(StepTest, BatchNormIsMicrobatchedOnlyWhenAsked) {
  const ValueId x = Input("x", {4}, {0, 2, 10, 14});
  builder_.SetOrigin(std::make_shared<ir::Origin>("batch_norm", "norm"));
  const ValueId centred = Op("sub", {x, Op("div", {Sum(x), Number(4)})});
  builder_.SetOrigin(nullptr);
  Loss(Sum(Op("mul", {Op("abs", {centred}), Weight("w", {1}, {1})})));
  StepRequest strategy = On("1", "", {.microbatches = 2});
  EXPECT_TRUE(FailsWith(Train(problem_, strategy), "batch_norm 'norm'"));
  strategy.allow_batch_statistics = true;
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, strategy));
  EXPECT_NEAR(trained.steps[0].loss, 1 + 1 + 2 + 2, 1e-6);
}

TEST_F(StepTest, ALossThatIsNotFiniteChangesNoWeight) {
  Loss(Sum(Op("div", {Weight("w", {1}, {1}), Input("x", {2}, {1, 0})})));
  ASSERT_OK_AND_ASSIGN(Trained trained, Train(problem_, On("2")));
  EXPECT_FALSE(trained.steps[0].applied);
  ExpectNear(trained.weights["w"], {1});
}

TEST_F(StepTest, NoMoreMicrobatchesAreLiveThanStages) {
  constexpr int64_t kRows = 32;
  constexpr int64_t kMicrobatches = 16;
  constexpr int64_t kActivation = kRows / kMicrobatches * 64 * 4;
  AddChain(24, kRows);
  ASSERT_OK_AND_ASSIGN(
      Trained trained,
      Train(problem_,
            On("3", "", {.stage_axis = "x", .microbatches = kMicrobatches})));
  // Each of a stage's 8 layers saves one activation for a live microbatch, and
  // fewer than 8 more are on their way. The first stage also has all the input.
  for (int stage = 0; stage < 3; ++stage) {
    const int64_t inputs = stage == 0 ? kMicrobatches : 0;
    const int64_t saved =
        trained.memory[stage].saved_bytes / kActivation - inputs;
    EXPECT_LT(saved, 8 * (3 - stage) + 8) << stage;
    EXPECT_GE(saved, 7 * (3 - stage)) << stage;
  }
}

TEST_F(StepTest, ZeroSplitsOneMoreKindOfStateAtEachLevel) {
  AddChain(2, 8);
  problem_.optimizer = {.kind = ops::OptimizerKind::kAdam};
  constexpr int64_t kAll = int64_t{2} * 64 * 64 * 4;
  for (int zero = 0; zero <= 3; ++zero) {
    ASSERT_OK_AND_ASSIGN(
        Trained trained,
        Train(problem_, On("4", "", {.microbatches = 2, .zero = zero})));
    const StepBytes& memory = trained.memory[1];
    EXPECT_EQ(memory.optimizer_bytes, zero >= 1 ? kAll / 2 : 2 * kAll);
    EXPECT_EQ(memory.gradient_bytes == kAll / 4, zero >= 2);
    EXPECT_EQ(memory.weight_bytes, zero == 3 ? kAll / 4 : kAll);
  }
}

// Two ranks meet only if both are inside a program at the same time.
class Meeting {
 public:
  void Attend() {
    std::unique_lock lock(mutex_);
    ++present_;
    arrival_.notify_all();
    met_ &= arrival_.wait_for(lock, std::chrono::seconds(30),
                              [&] { return present_ == 2; });
  }
  bool met() const { return met_ && present_ == 2; }

 private:
  std::mutex mutex_;
  std::condition_variable arrival_;
  int present_ = 0;
  bool met_ = true;
};

// Calls a hook before each program that it runs.
class HookedDevice : public ForwardingDevice {
 public:
  HookedDevice(Device& inner, std::function<void()> hook)
      : ForwardingDevice(inner), hook_(std::move(hook)) {}

  absl::StatusOr<std::unique_ptr<DeviceProgram>> Compile(
      RankProgram program, const ProcessMesh& mesh,
      const ProgramOptions& options) override {
    auto hooked = std::make_unique<Program>();
    hooked->hook = &hook_;
    REGATTA_ASSIGN_OR_RETURN(
        hooked->inner, inner().Compile(std::move(program), mesh, options));
    return hooked;
  }

 private:
  struct Program : DeviceProgram {
    absl::StatusOr<std::vector<Tensor>> Run(
        absl::Span<const Tensor> host_inputs,
        absl::Span<const std::byte* const> inputs,
        absl::Span<std::byte* const> outputs) override {
      (*hook)();
      return inner->Run(host_inputs, inputs, outputs);
    }
    ProgramBytes bytes() const override { return inner->bytes(); }
    absl::Span<const TaskProfile> profile() const override {
      return inner->profile();
    }
    std::function<void()>* hook = nullptr;
    std::unique_ptr<DeviceProgram> inner;
  };

  std::function<void()> hook_;
};

TEST_F(StepTest, StagesOverlap) {
  AddChain(2, 4);
  // The first stage's second task, and the second stage's first.
  Meeting meeting;
  problem_.wrap = [&](Device& device) {
    return std::make_unique<HookedDevice>(
        device, [&meeting, task = device.communicator().rank()]() mutable {
          if (task++ == 1) meeting.Attend();
        });
  };
  ASSERT_OK(Train(problem_, On("2", "", {.stage_axis = "x", .microbatches = 4}))
                .status());
  EXPECT_TRUE(meeting.met());
}

}  // namespace
}  // namespace regatta
