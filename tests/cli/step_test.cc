// What running and training share: state, pipelines, dumps and profiles.

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "nlohmann/json.hpp"
#include "runtime/step/compare.h"
#include "tests/cli/fixture.h"

namespace regatta {
namespace {

using Json = nlohmann::json;

constexpr char kGpt[] = "examples/tiny_gpt";
constexpr char kTokens[] = "examples/tiny_gpt/inputs.npz";

class StepTest : public InputTest {
 protected:
  // Runs the example, and compares with what Paddle gave.
  Json RunLikePaddle(const Command& flags) const {
    const Json report =
        Json::parse(Succeeds(Command{"run", kGpt, "--inputs", kTokens,
                                     "--outputs", Path("out.npz"), "--json"} +
                             flags));
    const Tensor actual = ReadNpz(Path("out.npz")).value().at(0).tensor;
    const Tensor paddle =
        ReadNpz("examples/tiny_gpt/paddle_outputs.npz").value().at(0).tensor;
    EXPECT_FALSE(Compare(actual, paddle).Exceeds(1e-4));
    return report;
  }
};

TEST_F(StepTest, ABufferCountsTheCalls) {
  // Each call adds 1 to all of the weight, after using it.
  ProgramDesc program = Linear();
  BlockDesc& block = *program.mutable_block(0);
  block.Var("weight")->set_trainable(false);
  OpDesc& count = *block.AppendOp(OpDesc("scale"));
  count.SetInput("X", {"weight"});
  count.SetOutput("Out", {"weight"});
  count.SetAttr("scale", 1.0F);
  count.SetAttr("bias", 1.0F);
  const std::string model = PutModel("counter", program);
  const Tensor x =
      Tensor::FromDoubles({DataType::kFloat32, {2, 2}}, {1, 0, 0, 1});
  ASSERT_OK(WriteNpz(Path("in.npz"), {NamedTensor{"x", x}}));
  const Tensor expected =
      Tensor::FromDoubles({DataType::kFloat32, {2, 3}}, {5, 6, 7, 8, 9, 10});
  for (const char* pins : {"--shard=x=[x,_]", "--shard=weight=[_,x]"}) {
    Succeeds({"run", model, "--mesh=2", pins, "--repeat=5", "--check",
              "--inputs", Path("in.npz"), "--outputs", Path("out.npz")});
    const Tensor y = ReadNpz(Path("out.npz")).value().at(0).tensor;
    EXPECT_FALSE(Compare(y, expected).Exceeds(0)) << pins;
  }
}

TEST_F(StepTest, RunsAPipeline) {
  const Json whole = RunLikePaddle({"--mesh=1"});
  const Json report =
      RunLikePaddle({"--mesh=2", "--stages=x", "--microbatches=4", "--check"});
  EXPECT_EQ(report["pipeline_stages"], 2);
  EXPECT_EQ(report["microbatches"], 4);
  EXPECT_EQ(report["stages"], 1);  // This key counts segments.
  EXPECT_LT(report["parameter_bytes_per_rank"],
            whole["parameter_bytes_per_rank"]);
  EXPECT_EQ(report["flops_unsplit"], whole["flops_unsplit"]);
  const std::vector<int64_t> flops = report["flops_per_rank"];
  EXPECT_EQ(flops.at(0) + flops.at(1), whole["flops_unsplit"]);
  EXPECT_EQ(report["inputs"][0]["bytes"], whole["inputs"][0]["bytes"]);
  EXPECT_EQ(report["outputs"][0]["bytes"], whole["outputs"][0]["bytes"]);
}

TEST_F(StepTest, AFailedCheckNamesAnOpOfAPipeline) {
  // With no tolerance, the last stage's sum in two parts differs.
  Process process({"cli/regatta", "run", kGpt, "--mesh=2x2", "--stages=x",
                   "--microbatches=2", "--nosearch", "--check", "--tolerance=0",
                   "--shard=ids=[_,_];h1.mlp.proj.w=[y,_]"});
  EXPECT_EQ(process.Wait(), 1);
  EXPECT_TRUE(absl::StrContains(process.err(), "the first op that differs is "))
      << process.err();
}

TEST_F(StepTest, APlanKeepsItsPipelineForRun) {
  Succeeds({"plan", kGpt, "--mesh=pp=2,dp=2", "--stages=pp", "--microbatches=2",
            "--out", Path("plan.json")});
  const Json report = RunLikePaddle({"--plan", Path("plan.json")});
  EXPECT_EQ(report["pipeline_stages"], 2);
  EXPECT_EQ(report["microbatches"], 2);
}

TEST_F(StepTest, RefusesABadPipeline) {
  Refuses({"run", kGpt, "--mesh=2", "--stages=pp"}, "--stages: ");
  Refuses({"run", kGpt, "--cluster=a100:2", "--stages=x"},
          "--stages needs --mesh");
  Refuses({"run", kGpt, "--mesh=2", "--microbatches=0"}, "must be at least 1");
}

TEST_F(StepTest, TrainingDumpsAndProfilesEveryRank) {
  const std::string printed = Succeeds(
      {"train", kGpt, "--mesh=2", "--data", kTokens, "--steps=2", "--nosearch",
       "--loss=cross_entropy:fetch_name_0,ids", "--dump-dir", Path("dump"),
       "--profile", "--trace", Path("trace.json")});
  EXPECT_TRUE(absl::StrContains(printed, "Costliest ops")) << printed;
  std::set<int> ranks;
  const Json trace = Json::parse(ReadFile(Path("trace.json")).value());
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] == "X") ranks.insert(event["pid"].get<int>());
  }
  EXPECT_EQ(ranks, std::set<int>({0, 1}));

  std::set<std::string> dumped;
  for (const auto& file : std::filesystem::directory_iterator(Path("dump"))) {
    if (!absl::StrContains(ReadFile(file.path()).value(), "matmul")) continue;
    dumped.insert(file.path().filename().string().substr(0, 5));
  }
  EXPECT_EQ(dumped, std::set<std::string>({"model", "rank0", "rank1"}));
}

}  // namespace
}  // namespace regatta
