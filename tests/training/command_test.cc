// `regatta train` and the Trainer under it, as they are meant to be used.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "runtime/session/trainer.h"
#include "tests/training/tiny_run.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

void ExpectRefused(const Command& command, const std::string& message) {
  const Outcome outcome = RunToEnd(command);
  EXPECT_EQ(outcome.status, 2) << message;
  EXPECT_TRUE(absl::StrContains(outcome.err, message)) << outcome.err;
}

TEST(TrainCommandTest, RefusesBadFlags) {
  const TinyRun run;
  const std::pair<const char*, const char*> cases[] = {
      {"--optimizer=lion", "--optimizer: there is no optimizer 'lion'"},
      {"--lr=nan", "the learning rate must be finite"},
      {"--momentum=0.5", "--momentum needs --optimizer=momentum"},
      {"--min-lr=0", "need --schedule=cosine"},
      {"--keep=3", "--checkpoint=DIR"},
      {"--batch=4", "the batch must be 8, not 4"},
      {"--zero=4", "--zero must be from 0 to 3"},
      {"--stages=pp", "--stages: "},
      {"--microbatches=3", "3"},
      {"--dtype=float16", "--dtype must be float32 or bfloat16"},
      {"--recompute-ops=nothing*", "matches no op's output"},
      {"--trainable=nothing*", "nothing*"},
      {"--export=examples/tiny_gpt/model",
       "belongs to the model that is being trained"},
      {"--export=folder/", "needs a name"},
  };
  for (const auto& [flag, message] : cases) {
    ExpectRefused(run.Train({"--mesh=1", "--steps=1", flag}), message);
  }
  ExpectRefused(run.Train({"--mesh=1"}), "--steps is needed");
  ExpectRefused(run.Train({"--mesh=1", "--steps=1",
                           "--export=" + run.folder() + "/trained",
                           "--export-outputs=logits"}),
                "no output 'logits'; its outputs are: fetch_name_0");
}

TEST(TrainCommandTest, AFinishedRunDoesNoMoreButCanStillExport) {
  const TinyRun run;
  const auto train = [&](const char* mesh, const char* name) {
    return RunToEnd(
        run.Resume({mesh, "--steps=7", "--checkpoint-every=2", "--keep=3",
                    "--export=" + run.folder() + name}));
  };
  EXPECT_EQ(train("--mesh=2", "/first").losses.size(), 7);
  const Outcome again = train("--mesh=1", "/second");
  EXPECT_EQ(again.status, 0) << again.err;
  EXPECT_EQ(again.first_step, 7);
  EXPECT_TRUE(again.losses.empty());
  EXPECT_EQ(run.SavedSteps(), std::vector<int64_t>({4, 6, 7}));
  const std::string weights =
      ReadFile(run.folder() + "/first.pdiparams").value();
  EXPECT_TRUE(weights == ReadFile(run.folder() + "/second.pdiparams").value());
  EXPECT_FALSE(weights ==
               ReadFile("examples/tiny_gpt/model.pdiparams").value());
}

TEST(TrainCommandTest, RefusesToResumeAnotherRun) {
  const TinyRun run;
  ASSERT_EQ(RunToEnd(run.Resume({"--mesh=1", "--steps=1"})).status, 0);
  const Command more = {"--mesh=1", "--steps=2"};
  ExpectRefused(run.Resume(more + Command{"--seed=1"}),
                "another seed (0; now it is 1)");
  ExpectRefused(run.Resume(more + Command{"--optimizer=adam"}),
                "another optimizer");
  ExpectRefused(run.Resume(more + Command{"--frozen=h0.*"}),
                "another set of trained weights");

  // One bit of one weight, and one label.
  std::string weights = ReadFile("examples/tiny_gpt/model.pdiparams").value();
  weights[weights.size() - 20'000] ^= 1;
  PutFile(run.folder() + "/other.pdiparams", weights);
  fs::copy_file("examples/tiny_gpt/model.json", run.folder() + "/other.json");
  ExpectRefused(run.Resume(more, run.folder() + "/other"), "another model");
  ASSERT_OK(WriteNpz(run.data(), TinyData(1)));
  ExpectRefused(run.Resume(more), "another data set");
  EXPECT_EQ(run.SavedSteps(), std::vector<int64_t>{1});
}

TEST(TrainCommandTest, RunsUnderTheUsersMpirun) {
  const TinyRun run;
  const Command ranks = Mpirun() + Command{"-n", "2"};
  const Outcome first = RunToEnd(ranks + run.Resume({"--mesh=2", "--steps=3"}));
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_EQ(CountOf("Training ", first.err), 1);
  const Outcome second =
      RunToEnd(ranks + run.Resume({"--mesh=2", "--steps=6"}));
  EXPECT_EQ(second.first_step, 3);
  ExpectTailOf(RunToEnd(run.Train({"--mesh=1", "--steps=6"})), second);
}

// Never write this checkpoint again: it is what users have on their disks.
// Its losses depend on the order of rows and on dropout's masks too.
TEST(TrainCommandTest, ResumesAVersion1Checkpoint) {
  const TinyRun run;
  fs::create_directories(run.checkpoints());
  fs::copy("tests/training/version_1", run.checkpoints(),
           fs::copy_options::recursive);
  const Command flags = {"--mesh=1", "--steps=6", "--lr=0.05",
                         "--trainable=ln_f.*,h1.attn.qkv.b"};
  const Outcome resumed = RunToEnd(run.Resume(flags));
  EXPECT_EQ(resumed.first_step, 3);
  ExpectTailOf(RunToEnd(run.Train(flags)), resumed);
}

// Four ranks of the first release wrote it, and then gave these losses.
TEST(TrainCommandTest, ResumesAReleasedCheckpoint) {
  const Outcome released{.losses = {3.4461257, 2.5065901, 2.2624469, 1.8454986,
                                    1.3092023, 1.3637452, 0.8656271, 0.7412662,
                                    0.6737212, 0.7946508}};
  for (const char* mesh : {"--mesh=1", "--mesh=3"}) {
    const TinyRun run;
    fs::create_directories(run.checkpoints());
    fs::copy("tests/training/released/checkpoint", run.checkpoints(),
             fs::copy_options::recursive);
    const Outcome resumed =
        RunToEnd({"cli/regatta", "train", kTinyGpt, mesh, "--json", "--shuffle",
                  "--threads=1", "--steps=10", "--check",
                  "--data=tests/training/released/data.npz",
                  "--loss=cross_entropy:fetch_name_0,ids",
                  "--checkpoint=" + run.checkpoints()});
    EXPECT_EQ(resumed.first_step, 5);
    ExpectTailOf(released, resumed);
  }
}

TEST(TrainCommandTest, ACheckChangesNothingAndEndsTheRunIfItFails) {
  const TinyRun run;
  for (const char* dtype : {"--dtype=float32", "--dtype=bfloat16"}) {
    const Command flags = {"--mesh=2", "--zero=2", "--steps=4", dtype};
    const Outcome checked = RunToEnd(run.Train(flags + Command{"--check"}));
    EXPECT_TRUE(absl::StrContains(checked.err, "Check passed")) << checked.err;
    EXPECT_EQ(checked.losses, RunToEnd(run.Train(flags)).losses);
  }
  Process strict(run.Resume({"--mesh=1", "--steps=4", "--dtype=bfloat16",
                             "--check", "--tolerance=1e-4"}));
  EXPECT_EQ(strict.Wait(), 1);
  EXPECT_TRUE(absl::StrContains(strict.out(), "\"check_passed\": false") ||
              absl::StrContains(strict.out(), "\"check_passed\":false"));
  EXPECT_TRUE(absl::StrContains(strict.err(),
                                "step 1: the check failed: the gradient of '"))
      << strict.err();
  EXPECT_TRUE(run.SavedSteps().empty());
}

TEST(TrainerTest, GivesTheGradientsThatAStepOfSgdThenTakesAway) {
  TrainerOptions options{
      .ranks = {.threads = 1, .worker_program = "cli/regatta"},
      .optimizer = {.kind = ops::OptimizerKind::kSgd},
      .schedule = {.rate = 1}};
  options.plan.loss = {.loss = kTinyLoss, .frozen = {"ln_f.b"}};
  options.plan.request = {.mesh = ProcessMesh::Parse("2").value(), .zero = 2};
  ASSERT_OK_AND_ASSIGN(const auto trainer,
                       Trainer::Create(LoadedModel::Open(kTinyGpt).value(),
                                       DatasetOf(TinyData()), options));
  EXPECT_TRUE(FailsWith(trainer->Gradient("tokens.w"), "no step"));
  ASSERT_OK_AND_ASSIGN(const double loss, trainer->Backward());
  EXPECT_FALSE(trainer->Gradient("ln_f.b").value().has_value());
  ASSERT_OK_AND_ASSIGN(const auto gradient, trainer->Gradient("tokens.w"));
  std::vector<double> weight = trainer->Weight("tokens.w")->ToDoubles();
  const std::vector<double> change = gradient.value_or(Tensor()).ToDoubles();
  ASSERT_EQ(change.size(), weight.size());
  for (size_t i = 0; i < weight.size(); ++i) weight[i] -= change[i];
  ASSERT_OK(trainer->Train(1, [&](const StepReport& step) {
    EXPECT_EQ(step.loss, loss);
    return true;
  }));
  ASSERT_OK_AND_ASSIGN(const Tensor after, trainer->Weight("tokens.w"));
  EXPECT_TRUE(after == Tensor::FromDoubles(after.type(), weight));
}

TEST(TrainerTest, TrainsFromMemoryStopsWhenToldAndGivesWeights) {
  TrainerOptions options{
      .ranks = {.threads = 1, .worker_program = "cli/regatta"},
      .shuffle = true};
  options.plan.loss = {.loss = kTinyLoss, .frozen = {"ln_f.b"}};
  options.plan.request = {.mesh = ProcessMesh::Parse("2").value(), .zero = 3};
  ASSERT_OK_AND_ASSIGN(const LoadedModel model, LoadedModel::Open(kTinyGpt));
  ASSERT_OK_AND_ASSIGN(const auto trainer,
                       Trainer::Create(model, DatasetOf(TinyData()), options));
  ASSERT_OK_AND_ASSIGN(const auto saved, MapWeights(model.model()));
  const auto count_changed = [&] {
    return std::ranges::count_if(saved, [&](const NamedTensor& weight) {
      return !(trainer->Weight(weight.name).value() == weight.tensor);
    });
  };
  EXPECT_EQ(count_changed(), 0);

  Outcome outcome;
  const auto until_two = [&](const StepReport& step) {
    outcome.losses.push_back(step.loss);
    return step.steps != 2;
  };
  ASSERT_OK(trainer->Train(5, until_two));
  EXPECT_EQ(trainer->steps(), 2);
  EXPECT_EQ(count_changed(), std::ssize(saved) - 1);
  ASSERT_OK(trainer->Train(5, until_two));
  ExpectTailOf(
      RunToEnd(TinyRun().Train({"--mesh=1", "--steps=5", "--frozen=ln_f.b"})),
      outcome);
  EXPECT_TRUE(FailsWith(trainer->Weight("nothing"), "no weight 'nothing'"));
}

// Notes the size of each rank's own request.
class MeasuringPool : public WorkerPool {
 public:
  MeasuringPool(std::unique_ptr<WorkerPool> pool, std::vector<size_t>& sizes)
      : pool_(std::move(pool)), sizes_(sizes) {}

  absl::StatusOr<std::string> Call(std::string_view request) override {
    return pool_->Call(request);
  }
  absl::StatusOr<std::string> CallEach(
      absl::Span<const std::string> requests) override {
    for (const std::string& request : requests)
      sizes_.push_back(request.size());
    return pool_->CallEach(requests);
  }

 private:
  std::unique_ptr<WorkerPool> pool_;
  std::vector<size_t>& sizes_;
};

TEST(TrainerTest, SendsEachRankOnlyItsOwnRows) {
  std::vector<size_t> sizes;
  const auto start = [&](WorkerPoolOptions options) {
    return std::make_unique<MeasuringPool>(
        StartRankServers(std::move(options)).value(), sizes);
  };
  TrainerOptions options{
      .ranks = {.threads = 1, .worker_program = "cli/regatta"}};
  options.plan.loss.loss = kTinyLoss;
  options.plan.request.mesh = ProcessMesh::Parse("2").value();
  ASSERT_OK_AND_ASSIGN(const auto trainer,
                       Trainer::Create(LoadedModel::Open(kTinyGpt).value(),
                                       DatasetOf(TinyData()), options, start));
  ASSERT_OK(trainer->Step().status());
  // The ids and the labels, of 8 rows of 16.
  constexpr size_t kBatchBytes = sizeof(int64_t) * 2 * 8 * 16;
  ASSERT_EQ(sizes.size(), 2);
  for (const size_t size : sizes) {
    EXPECT_GE(size, kBatchBytes / 2);
    EXPECT_LT(size, kBatchBytes * 3 / 4);
  }
}

TEST(TrainerTest, RefusesWhatItWouldOtherwiseDoInSomeOtherWay) {
  const auto create = [](TrainerOptions options) {
    options.plan.loss.loss = kTinyLoss;
    options.plan.request.mesh = ProcessMesh::Parse("1").value();
    return Trainer::Create(LoadedModel::Open(kTinyGpt).value(),
                           DatasetOf(TinyData()), options)
        .status();
  };
  EXPECT_TRUE(FailsWith(create({.plan = {.dtype = DataType::kFloat16}}),
                        "needs loss scaling"));
}

}  // namespace
}  // namespace regatta
