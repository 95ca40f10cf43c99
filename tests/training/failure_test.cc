// `regatta train` when something stops it.

#include <signal.h>

#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "tests/training/tiny_run.h"

namespace regatta {
namespace {

using Steps = std::vector<int64_t>;

constexpr const char* kEndless = "--steps=1000000";

// The shuffle puts it in the third batch.
constexpr int64_t kLateRow = 13;

bool Await(absl::FunctionRef<bool()> condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Microseconds(200));
  }
  return true;
}

Command StepsFlag(int64_t steps) { return {absl::StrCat("--steps=", steps)}; }

// Takes a run a few steps past its checkpoint, on `split`.
void ExpectItResumes(const TinyRun& run, const Command& split) {
  const int64_t saved = run.SavedSteps().back();
  const Command steps = StepsFlag(saved + 5);
  const Outcome resumed = RunToEnd(run.Resume(split + steps));
  EXPECT_EQ(resumed.first_step, saved);
  ExpectTailOf(RunToEnd(run.Train(steps + Command{"--mesh=1"})), resumed);
  EXPECT_FALSE(run.HasIncomplete());
}

// Stops `victim` while a checkpoint is half written, so that it stays so.
bool StopDuringCheckpoint(const TinyRun& run, pid_t victim) {
  return Await([&] {
    const Steps before = run.SavedSteps();
    if (!run.HasIncomplete()) return false;
    kill(victim, SIGSTOP);
    absl::SleepFor(absl::Milliseconds(50));
    if (run.HasIncomplete() && run.SavedSteps() == before) return true;
    kill(victim, SIGCONT);
    return false;
  });
}

TEST(FailureTest, AKilledRunResumesOnAnotherMeshWithTheSameLosses) {
  const struct {
    int ranks;
    Command split;
  } lives[] = {
      {2, {"--mesh=2"}},
      {2, {"--mesh=2", "--stages=x"}},
      {3, {"--mesh=3", "--zero=3"}},
      {2, {"--mesh=2", "--shard=*.qkv.w=[_,x];*.fc.w=[_,x];*.proj.w=[x,_]"}},
      {2, {"--mesh=2", "--zero=1"}},
      {2, {"--mesh=2"}},
  };
  std::mt19937 random(1);
  const TinyRun run;
  for (int life = 0; life < std::ssize(lives); ++life) {
    SCOPED_TRACE(life);
    const Steps before = run.SavedSteps();
    Process process(run.Resume(lives[life].split +
                               Command{kEndless, "--checkpoint-every=2"}));
    ASSERT_TRUE(Await([&] { return run.SavedSteps() != before; }))
        << process.err();
    // The last victim is the command itself, which cannot clean up.
    const bool kills_command = life + 1 == std::ssize(lives);
    const int rank = static_cast<int>(random() % lives[life].ranks);
    const pid_t victim = kills_command ? process.pid() : process.FindRank(rank);
    ASSERT_GT(victim, 0);
    absl::SleepFor(absl::Microseconds(random() % 30'000));
    ASSERT_TRUE(life % 2 == 0 || StopDuringCheckpoint(run, victim));
    kill(victim, SIGKILL);

    const Outcome outcome = Finish(process);
    EXPECT_TRUE(process.AwaitNothingLeft());
    if (kills_command) continue;
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.first_step, before.empty() ? 0 : before.back());
    EXPECT_TRUE(absl::StrContains(outcome.err,
                                  absl::StrCat("rank ", rank, " was killed")))
        << outcome.err;
    EXPECT_LE(run.SavedSteps().size(), 2);
  }
  EXPECT_TRUE(run.HasIncomplete());
  ExpectItResumes(run, {"--mesh=1", "--microbatches=2"});
}

TEST(FailureTest, AnInterruptSavesEveryStepAndASecondRunIsRefused) {
  for (const auto& [signal, mesh] :
       {std::pair(SIGINT, "--mesh=2"), std::pair(SIGTERM, "--mesh=1")}) {
    const TinyRun run;
    Process process(run.Resume({mesh, kEndless, "--checkpoint-every=0",
                                "--export=" + run.folder() + "/trained"}));
    ASSERT_TRUE(process.AwaitErr(" loss ")) << process.err();
    kill(process.pid(), SIGSTOP);
    const Outcome second = RunToEnd(run.Resume({"--mesh=1", kEndless}));
    EXPECT_EQ(second.status, 2);
    EXPECT_TRUE(absl::StrContains(second.err, "another run")) << second.err;
    kill(process.pid(), SIGCONT);

    kill(-process.pid(), signal);
    const Outcome outcome = Finish(process);
    EXPECT_EQ(outcome.status, 128 + signal) << outcome.err;
    EXPECT_TRUE(process.AwaitNothingLeft());
    ASSERT_EQ(run.SavedSteps(), Steps{std::ssize(outcome.losses)});
    EXPECT_FALSE(std::filesystem::exists(run.folder() + "/trained.pdiparams"));
    ExpectItResumes(run, {"--mesh=1"});
  }
}

TEST(FailureTest, AFullDiskLosesNoCheckpoint) {
  const TinyRun run;
  const std::string disk = run.folder() + "/disk";
  std::filesystem::create_directory(disk);
  // There is room for two checkpoints of 1.4 MB. The disk ends with the
  // command, so they are copied off it.
  const std::string script =
      "mount -t tmpfs -o size=3500k none \"$0\" || exit; \"$@\"; status=$?; "
      "cp -r \"$0\" \"$0/../run\"; exit $status";
  const Command on_small_disk = {
      "unshare", "--map-root-user", "--mount", "sh", "-c", script, disk};
  if (RunToEnd(on_small_disk + Command{"true"}).status != 0) {
    GTEST_SKIP() << "this user or kernel cannot mount a small file system";
  }
  std::filesystem::remove_all(run.checkpoints());
  const Outcome outcome =
      RunToEnd(on_small_disk +
               run.Train({"--mesh=2", "--steps=5", "--checkpoint=" + disk,
                          "--checkpoint-every=1"}));
  EXPECT_EQ(outcome.status, 1);
  for (const char* text :
       {"cannot save the checkpoint of step 3", "No space left on device",
        "The last good checkpoint is"}) {
    EXPECT_TRUE(absl::StrContains(outcome.err, text)) << outcome.err;
  }
  ASSERT_EQ(run.SavedSteps(), Steps({1, 2}));
  EXPECT_FALSE(run.HasIncomplete());
  ExpectItResumes(run, {"--mesh=1"});
}

TEST(FailureTest, ADamagedCheckpointIsNamedAndLosesNoOther) {
  const TinyRun run;
  ASSERT_EQ(
      RunToEnd(run.Resume({"--mesh=2", "--steps=4", "--checkpoint-every=2"}))
          .status,
      0);
  const std::string newest = run.checkpoints() + "/step-00000004";
  for (const char* name : {"/rank-1", "/manifest"}) {
    std::string bytes = ReadFile(newest + name).value();
    bytes[bytes.size() / 2] ^= 4;
    PutFile(newest + name, bytes);
    const Outcome outcome =
        RunToEnd(run.Resume({"--mesh=2", "--zero=3", "--steps=9"}));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_TRUE(
        absl::StrContains(outcome.err, newest + name + ": it is damaged"))
        << outcome.err;
    EXPECT_TRUE(absl::StrContains(outcome.err, "to resume from step 2"))
        << outcome.err;
    EXPECT_EQ(run.SavedSteps(), Steps({2, 4}));
  }
  std::filesystem::rename(newest, run.folder() + "/damaged");
  ExpectItResumes(run, {"--mesh=1"});
}

TEST(FailureTest, ABadIndexIsNamedLosesNoStepAndCanBeMended) {
  const struct {
    int array;
    Command split;
  } cases[] = {{1, {"--mesh=1"}},
               {0, {"--mesh=2", "--zero=3"}},
               {1, {"--mesh=2"}},
               {1, {"--mesh=2", "--stages=x"}}};
  const Command flags = {"--steps=4"};
  const Outcome whole = RunToEnd(TinyRun().Train(flags + cases[0].split));
  for (const auto& [array, split] : cases) {
    const TinyRun run;
    std::vector<NamedTensor> data = TinyData();
    data[array].tensor.data<int64_t>()[kLateRow * 16 + 5] = 999;
    ASSERT_OK(WriteNpz(run.data(), data));
    const Outcome stopped = RunToEnd(run.Resume(flags + split));
    EXPECT_EQ(stopped.status, 2);
    EXPECT_TRUE(absl::StrContains(
        stopped.err,
        absl::StrCat("row ", kLateRow, " of '", data[array].name, "': ")))
        << stopped.err;
    ASSERT_EQ(run.SavedSteps(), Steps{2});

    ASSERT_OK(WriteNpz(run.data(), TinyData()));
    const Outcome refused = RunToEnd(run.Resume(flags + split));
    EXPECT_TRUE(absl::StrContains(refused.err, "--accept-changed-data"));
    ExpectTailOf(whole, RunToEnd(run.Resume(flags + split +
                                            Command{"--accept-changed-data"})));
    EXPECT_EQ(RunToEnd(run.Resume(flags + split)).status, 0);
  }
}

TEST(FailureTest, ALossThatIsNotFiniteStopsTheRunAndIsNotSaved) {
  const TinyRun run;
  ASSERT_EQ(RunToEnd(run.Resume({"--mesh=1", "--steps=2"})).status, 0);
  const Outcome outcome =
      RunToEnd(run.Resume({"--mesh=2", "--steps=50", "--lr=1e30",
                           "--export=" + run.folder() + "/trained"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(absl::StrContains(outcome.err, "step 4: the loss is not finite"))
      << outcome.err;
  EXPECT_TRUE(absl::StrContains(outcome.err, "the weights have diverged"));
  EXPECT_EQ(run.SavedSteps(), Steps{2});
  EXPECT_FALSE(std::filesystem::exists(run.folder() + "/trained.pdiparams"));

  // Here the update itself overflows.
  const Outcome overflow =
      RunToEnd(run.Resume({"--mesh=1", "--steps=3", "--lr=1e300"}));
  EXPECT_EQ(overflow.status, 1);
  EXPECT_TRUE(absl::StrContains(overflow.err, "' is not finite"))
      << overflow.err;
  EXPECT_EQ(run.SavedSteps(), Steps{2});
}

}  // namespace
}  // namespace regatta
