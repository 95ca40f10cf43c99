// `regatta train --log`.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "framework/io/file.h"
#include "framework/testing/status_checks.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tests/training/tiny_run.h"

namespace regatta {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<double> Logged(const std::string& path, const char* key) {
  const std::string text = ReadFile(path).value();
  std::vector<double> values;
  for (const std::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    values.push_back(nlohmann::json::parse(line).at(key).get<double>());
  }
  return values;
}

TEST(LogTest, AResumedRunNeitherLosesNorRepeatsSteps) {
  const TinyRun run;
  const std::string log = run.checkpoints() + "/log.jsonl";
  const Command command = run.Resume(
      {"--mesh=1", "--steps=4", "--checkpoint-every=2", "--log=" + log});
  const Outcome whole = RunToEnd(command);
  ASSERT_EQ(whole.status, 0) << whole.err;
  EXPECT_EQ(Logged(log, "loss"), whole.losses);
  EXPECT_THAT(Logged(log, "gradient_norm"), testing::Each(testing::Gt(0)));

  // As a kill leaves it: in the middle of a line, and before a checkpoint.
  for (const char* lost : {"/step-00000004", "/step-00000002"}) {
    std::filesystem::remove_all(run.checkpoints() + "/step-00000004");
    std::filesystem::remove_all(run.checkpoints() + lost);
    std::filesystem::resize_file(log, std::filesystem::file_size(log) - 20);
    ExpectTailOf(whole, RunToEnd(command));
    EXPECT_THAT(Logged(log, "step"), ElementsAre(1, 2, 3, 4));
    EXPECT_EQ(Logged(log, "loss"), whole.losses);
  }
}

TEST(LogTest, LeavesOtherFilesAlone) {
  const TinyRun run;
  const std::string log = run.folder() + "/log.jsonl";
  const std::string notes = run.folder() + "/notes";
  ASSERT_OK(WriteFile(notes, "one line without an end"));
  ASSERT_EQ(
      RunToEnd(run.Train({"--mesh=1", "--steps=1", "--log=" + log})).status, 0);
  for (const std::string& path : {log, notes, run.data()}) {
    const std::string before = ReadFile(path).value();
    const Outcome refused =
        RunToEnd(run.Resume({"--mesh=1", "--steps=1", "--log=" + path}));
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, HasSubstr(path));
    EXPECT_EQ(ReadFile(path).value(), before);
  }
}

TEST(LogTest, AFullDiskDoesNotEndTheRun) {
  const TinyRun run;
  const Outcome outcome =
      RunToEnd(run.Resume({"--mesh=1", "--steps=3", "--log=/dev/full"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("--log: /dev/full: No space"));
  EXPECT_THAT(run.SavedSteps(), ElementsAre(3));
}

}  // namespace
}  // namespace regatta
