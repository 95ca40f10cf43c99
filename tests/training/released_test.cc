// The files in released/ were written by the first release, which also gave
// expected.json. Every later version must open them whole.

#include <filesystem>
#include <string>
#include <vector>

#include "framework/io/file.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tests/training/tiny_run.h"

namespace regatta {
namespace {

using Json = nlohmann::json;

std::string Released(const std::string& name) {
  return "tests/training/released/" + name;
}

Json Expected(const char* key) {
  return Json::parse(ReadFile(Released("expected.json")).value()).at(key);
}

Json Report(const char* command, const Command& flags) {
  Process process(Command{"cli/regatta", command, kTinyGpt, "--json"} + flags);
  EXPECT_EQ(process.Wait(), 0) << process.err();
  return Json::parse(process.out());
}

Json LayoutsIn(const Json& report) {
  Json layouts;
  for (const Json& weight : report.at("parameters")) {
    layouts[weight.at("name").get<std::string>()] = weight.at("layout");
  }
  return layouts;
}

TEST(ReleasedTest, InferencePlanRunsAsItDidAndAsItIsSavedAgain) {
  const std::string saved = testing::TempDir() + "/saved.json";
  for (const std::string& plan : {Released("inference-plan.json"), saved}) {
    const Json report =
        Report("run", {"--plan", plan, "--check", "--save-plan", saved});
    EXPECT_EQ(LayoutsIn(report), Expected("inference_layouts"));
    EXPECT_EQ(report.at("communicated_bytes"),
              Expected("inference_communicated_bytes"));
  }
}

TEST(ReleasedTest, TrainingPlanKeepsItsChoices) {
  const Json report =
      Report("plan", {"--plan", Released("training-plan.json")});
  EXPECT_EQ(LayoutsIn(report), Expected("training_layouts"));
  for (const char* key : {"stages", "interleave", "microbatches"}) {
    EXPECT_EQ(report.at(key), 2) << key;
  }
  EXPECT_EQ(report.at("zero"), 1);
}

TEST(ReleasedTest, ClusterOpens) {
  const Json report = Report("plan", {"--cluster", Released("cluster.json")});
  EXPECT_EQ(report.at("cluster"), "calibrated");
  EXPECT_EQ(report.at("memory_limit"), 12636766208);
}

TEST(ReleasedTest, CheckpointResumesUnderTheTrainingPlan) {
  const TinyRun run;
  std::filesystem::copy(Released("checkpoint"), run.checkpoints(),
                        std::filesystem::copy_options::recursive);
  const Outcome resumed = RunToEnd(
      {"cli/regatta", "train", kTinyGpt, "--json", "--shuffle", "--threads=1",
       "--steps=10", "--plan", Released("training-plan.json"), "--data",
       Released("data.npz"), "--checkpoint", run.checkpoints()});
  EXPECT_EQ(resumed.first_step, 5);
  ExpectTailOf({.losses = Expected("losses").get<std::vector<double>>()},
               resumed);
}

}  // namespace
}  // namespace regatta
