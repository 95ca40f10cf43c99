#include "cli/options.h"

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"

namespace regatta::cli {
namespace {

absl::StatusOr<Options> Read(
    Caller caller,
    const std::vector<std::pair<std::string, std::string>>& texts) {
  std::vector<Argument> arguments;
  for (const auto& [name, text] : texts)
    arguments.push_back({name, name, text});
  return ReadOptions(caller, arguments);
}

std::set<std::string_view> NamesOf(Caller caller) {
  Options options;
  std::set<std::string_view> names;
  for (const Option& option : OptionTable(caller, options)) {
    EXPECT_TRUE(names.insert(option.name).second) << option.name;
  }
  return names;
}

TEST(OptionsTest, KeywordsAreTheFlagsButForFilesAndReports) {
  const struct {
    Caller command;
    Caller function;
    std::set<std::string_view> only_flags;
    std::set<std::string_view> only_keywords;
  } cases[] = {
      {kPlanCommand, kPythonPlan, {"out", "html", "json"}},
      {kGenerateCommand, kPythonGenerate, {"inputs", "json"}},
      {kRunCommand,
       kPythonRun,
       {"inputs", "outputs", "check", "repeat", "save_plan", "profile", "trace",
        "json"}},
      {kTrainCommand,
       kPythonTrain,
       {"data", "export", "export_outputs", "export_adapter", "export_dtype",
        "profile", "trace", "json"},
       {"shape"}},
  };
  for (const auto& [command, function, only_flags, only_keywords] : cases) {
    std::set<std::string_view> names = NamesOf(function);
    for (const std::string_view name : only_keywords) {
      EXPECT_EQ(names.erase(name), 1) << name;
    }
    for (const std::string_view name : only_flags) {
      EXPECT_TRUE(names.insert(name).second) << name;
    }
    EXPECT_EQ(names, NamesOf(command));
  }
}

TEST(OptionsTest, AnOptimizersDefaultsYieldInAnyOrder) {
  const auto decay = [](const absl::StatusOr<Options>& options) {
    return options.value().trainer.optimizer.weight_decay;
  };
  EXPECT_EQ(decay(Read(kPythonTrain, {})), 0.01);
  EXPECT_EQ(decay(Read(kPythonTrain, {{"optimizer", "SGD"}})), 0);
  EXPECT_EQ(decay(Read(kPythonTrain,
                       {{"weight_decay", "0.5"}, {"optimizer", "sgd"}})),
            0.5);
}

TEST(OptionsTest, OneReadingLeavesNothingForTheNext) {
  const Options first =
      Read(kPythonRun, {{"fuse", "no"}, {"seed", "0x10"}}).value();
  const Options second = Read(kPythonRun, {{"threads", "3"}}).value();
  EXPECT_FALSE(first.ranks.fuse);
  EXPECT_EQ(first.seed, 16);
  EXPECT_EQ(first.ranks.threads, 0);
  EXPECT_TRUE(second.ranks.fuse);
  EXPECT_EQ(second.seed, 0);
  EXPECT_EQ(second.ranks.threads, 3);
}

TEST(OptionsTest, RefusesBadText) {
  const struct {
    const char* name;
    const char* text;
    const char* cause;
  } cases[] = {
      {"seed", "-1", "seed: '-1' is not a valid uint64 value"},
      {"keep", "3000000000", "is not a valid int32 value"},
      {"lr", "", "lr: '' is not a valid double value"},
      {"shuffle", "maybe", "is not a valid bool value"},
      {"timeout", "nan", "--timeout must be 0 or more"},
      {"microbatches", "0", "--microbatches must be at least 1"},
      {"warmup_steps", "-1", "--warmup-steps cannot be negative"},
      {"device", "tpu", "--device must be cpu or cuda, not 'tpu'"},
      {"plan", "", "plan needs a value"},
      {"learning_rate", "1", "did you mean 'lr'"},
  };
  for (const auto& [name, text, cause] : cases) {
    const absl::Status status = Read(kPythonTrain, {{name, text}}).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << name;
    EXPECT_TRUE(absl::StrContains(status.message(), cause)) << status;
  }
}

}  // namespace
}  // namespace regatta::cli
