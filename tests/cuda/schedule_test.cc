// The order of streams and events, as data.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/planner/planner.h"
#include "auto_parallel/propagate/propagate.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/collective/in_process.h"
#include "ops/passes/builder.h"
#include "runtime/cuda/cuda_gpu.h"
#include "runtime/cuda/gpu_program.h"
#include "runtime/cuda/testing/machine.h"
#include "runtime/session/loaded_model.h"
#include "tests/cuda/random_streams.h"
#include "tests/property/program_trial.h"

namespace regatta::cuda {
namespace {

// For a call with a lambda, whose own macros should not lie inside another.
void ExpectOk(const absl::Status& status) { EXPECT_OK(status); }

// Whether task i has always ended when task j starts, by brute force.
class HappensBefore {
 public:
  explicit HappensBefore(const std::vector<Task>& tasks)
      : before_(tasks.size(), std::vector<bool>(tasks.size())) {
    for (size_t j = 0; j < tasks.size(); ++j) {
      for (size_t i = j; i-- > 0;) {
        const bool is_direct =
            tasks[i].stream == tasks[j].stream ||
            (tasks[i].signals && std::ranges::count(tasks[j].after, i) > 0);
        if (!is_direct || before_[j][i]) continue;
        before_[j][i] = true;
        for (size_t k = 0; k < i; ++k)
          before_[j][k] = before_[j][k] || before_[i][k];
      }
    }
  }
  bool operator()(size_t i, size_t j) const { return before_[j][i]; }

 private:
  std::vector<std::vector<bool>> before_;
};

bool Overlap(const Place& a, const Place& b) {
  if (a.space != b.space || a.bytes == 0 || b.bytes == 0) return false;
  if (a.space != Place::Space::kArena) return a.position == b.position;
  return a.position < b.position + b.bytes && b.position < a.position + a.bytes;
}

bool WritesWhatIsTouched(const Task& writer, const Task& other) {
  const auto is_touched = [&](const Place& written) {
    const auto overlaps = [&](const Place& place) {
      return Overlap(written, place);
    };
    return std::ranges::any_of(other.reads, overlaps) ||
           std::ranges::any_of(other.writes, overlaps) ||
           overlaps(other.scratch);
  };
  return std::ranges::any_of(writer.writes, is_touched) ||
         is_touched(writer.scratch);
}

// Empty if there is none.
std::string FindRace(const std::vector<Task>& tasks) {
  const HappensBefore before(tasks);
  for (size_t j = 1; j < tasks.size(); ++j) {
    if (!before(0, j) || !before(j - 1, tasks.size() - 1)) {
      return absl::StrCat("task ", j, " or the one before is outside the step");
    }
    for (size_t i = 0; i < j; ++i) {
      if (!before(i, j) && (WritesWhatIsTouched(tasks[i], tasks[j]) ||
                            WritesWhatIsTouched(tasks[j], tasks[i]))) {
        return absl::StrCat("tasks ", i, " and ", j, " race");
      }
    }
  }
  return "";
}

struct Scheduled {
  ir::Function function;
  StreamPlan plan;

  // The first task of an op of that type.
  size_t Find(std::string_view type) const {
    const auto found = std::ranges::find_if(plan.tasks, [&](const Task& task) {
      return task.op != Task::kNoOp && function.ops[task.op].type == type;
    });
    EXPECT_NE(found, plan.tasks.end()) << type;
    return found == plan.tasks.end() ? 0 : found - plan.tasks.begin();
  }

  bool MayOverlap(std::string_view a, std::string_view b) const {
    const HappensBefore before(plan.tasks);
    return !before(Find(a), Find(b)) && !before(Find(b), Find(a));
  }
};

// For each rank.
std::vector<Scheduled> Schedule(const ir::Function& function, const Plan& plan,
                                bool fuse) {
  fake::Machine machine;
  std::vector<Scheduled> ranks(plan.mesh.size());
  ExpectOk(RunInProcess(ranks.size(), [&](Communicator& world) -> absl::Status {
    REGATTA_ASSIGN_OR_RETURN(
        const auto gpu,
        OpenGpuOn(machine, world, {.fuse = fuse, .timeout_seconds = 60}));
    REGATTA_ASSIGN_OR_RETURN(const RankProgram program,
                             Partition(function, plan, world.rank()));
    const auto ones = [&](int i) {
      const ir::Function& own = program.function;
      return Tensor::Full(own.TypeOf(own.parameters[i].value), 1);
    };
    REGATTA_ASSIGN_OR_RETURN(
        const auto compiled,
        gpu->Compile(program, plan.mesh, {.parameters = ones}));
    const auto& step = static_cast<const GpuProgram&>(*compiled);
    ranks[world.rank()] = {step.program().function(), step.program().plan()};
    return absl::OkStatus();
  }));
  return ranks;
}

TEST(ScheduleTest, RandomProgramsHaveNoRaces) {
  ASSERT_OK_AND_ASSIGN(const auto mesh, ProcessMesh::Parse("2"));
  for (int seed = 0; seed < 60; ++seed) {
    ASSERT_OK_AND_ASSIGN(Trial trial, ProgramTrial(mesh, seed));
    AssignRandomStreams(seed, trial.function);
    for (const Scheduled& rank :
         Schedule(trial.function, trial.plan, seed % 2 == 0)) {
      EXPECT_EQ(FindRace(rank.plan.tasks), "") << seed;
    }
  }
}

TEST(ScheduleTest, ASplitGptHasNoRacesAndNoWaitToSpare) {
  ASSERT_OK_AND_ASSIGN(const auto loaded,
                       LoadedModel::Open("examples/tiny_gpt"));
  ASSERT_OK_AND_ASSIGN(const auto pins,
                       ParsePins("*.qkv.w=[_,y];*.fc.w=[_,y];*.proj.w=[y,_]"));
  ASSERT_OK_AND_ASSIGN(
      Planner planner,
      Planner::Create(loaded.model(),
                      {.request = {*ProcessMesh::Parse("2x2"), pins}}));
  ASSERT_OK_AND_ASSIGN(SegmentPlan model, planner.Plan({}));
  ir::Function& function = model.step.batches.module.function;
  for (const bool has_streams : {false, true}) {
    if (has_streams) AssignRandomStreams(1, function);
    const std::vector<Scheduled> ranks =
        Schedule(function, model.step.forward, true);
    for (const Scheduled& rank : ranks)
      EXPECT_EQ(FindRace(rank.plan.tasks), "");

    // This also shows that the check can fail.
    std::vector<Task> tasks = ranks[0].plan.tasks;
    int waits = 0;
    for (Task& task : tasks) {
      if (task.after.empty()) continue;
      const int dropped = task.after.back();
      task.after.pop_back();
      EXPECT_NE(FindRace(tasks), "");
      task.after.push_back(dropped);
      ++waits;
    }
    EXPECT_GT(waits, 4);
  }
}

class BranchesTest : public testing::Test {
 protected:
  // Two chains from one value, the first wholly before the second.
  std::vector<Scheduled> Branches(const ir::Origin& second, const char* mesh) {
    const ir::ValueId x = builder_.Emit("neg", {input_});
    const ir::ValueId left = builder_.Emit(
        "reduce_sum", {builder_.Emit("exp", {x})}, {{"axes", Ints{0}}});
    const ir::ValueId total = builder_.Emit("sqrt", {left});
    builder_.SetOrigin(std::make_shared<ir::Origin>(second));
    const ir::ValueId right =
        builder_.Emit("abs", {builder_.Emit("tanh", {x})});
    builder_.SetOrigin(nullptr);
    function_.inputs = {{"x", input_}};
    function_.outputs = {{"y", builder_.Emit("mul", {total, right})}};
    return Schedule(function_,
                    Propagate(function_, *ProcessMesh::Parse(mesh), {}), false);
  }

  ir::Function function_;
  const ir::ValueId input_ = function_.AddValue({DataType::kFloat32, {64, 64}});
  ops::Builder builder_{function_};
};

TEST_F(BranchesTest, AStreamOfItsOwnWaitsForNoMemory) {
  const Scheduled step = Branches({.execution_stream = "side"}, "1")[0];
  EXPECT_EQ(FindRace(step.plan.tasks), "");
  for (const char* left : {"exp", "reduce_sum", "sqrt"}) {
    for (const char* right : {"tanh", "abs"}) {
      EXPECT_TRUE(step.MayOverlap(left, right)) << left << " and " << right;
    }
  }
}

TEST_F(BranchesTest, OneStreamFollowsThePrioritiesWithoutEvents) {
  const Scheduled step = Branches({.scheduling_priority = -1}, "1")[0];
  EXPECT_LT(step.Find("abs"), step.Find("exp"));
  EXPECT_TRUE(std::ranges::none_of(step.plan.tasks, &Task::signals));
}

TEST_F(BranchesTest, ACollectiveRunsBesideWhatDoesNotReadIt) {
  const ir::ValueId sum =
      builder_.Emit("reduce_sum", {input_}, {{"axes", Ints{0}}});
  const ir::ValueId other = builder_.Emit("tanh", {input_});
  function_.inputs = {{"x", input_}};
  function_.outputs = {{"y", builder_.Emit("max", {other, sum})}};
  ASSERT_OK_AND_ASSIGN(const auto mesh, ProcessMesh::Parse("2"));
  function_.activations = {{"sum", sum}};
  ASSERT_OK_AND_ASSIGN(
      const auto pins,
      ResolvePins({{"x", "[x,_]"}, {"sum", "[_]"}, {"y", "[x,_]"}}, function_,
                  mesh));
  for (const Scheduled& step :
       Schedule(function_, Propagate(function_, mesh, pins), false)) {
    EXPECT_EQ(step.plan.tasks[step.Find("reshard_start")].stream,
              kCollectiveStream);
    EXPECT_TRUE(step.MayOverlap("reshard_start", "tanh"));
    EXPECT_FALSE(step.MayOverlap("reshard_start", "max"));
  }
}

}  // namespace
}  // namespace regatta::cuda
