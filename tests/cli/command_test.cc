// The `regatta` command as a user meets it, on the example model.

#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "runtime/step/compare.h"
#include "tests/ranks/process.h"

namespace regatta {
namespace {

using Json = nlohmann::json;

constexpr char kModel[] = "examples/tiny_gpt";
constexpr char kInputs[] = "--inputs=examples/tiny_gpt/inputs.npz";
constexpr char kMegatron[] =
    "--shard=*.qkv.w=[_,y];*.fc.w=[_,y];*.proj.w=[y,_]";

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

Outcome Regatta(const Command& arguments) {
  Process process(Command{"cli/regatta"} + arguments);
  const int status = process.Wait();
  return {status, process.out(), process.err()};
}

Json Report(const Command& arguments) {
  const Outcome outcome = Regatta(arguments + Command{"--json"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return Json::parse(outcome.out);
}

std::string Scratch(std::string_view name) {
  return absl::StrCat(testing::TempDir(), "/", name);
}

// Runs the example on its inputs, and compares with what Paddle gave for them.
Json RunLikePaddle(const Command& flags) {
  const std::string path = Scratch("out put.npz");
  std::filesystem::remove(path);
  Json report = Report(
      Command{"run", kModel, kInputs, "--nosearch", "--outputs", path} + flags);
  const NamedTensor actual = ReadNpz(path).value().at(0);
  const NamedTensor paddle =
      ReadNpz("examples/tiny_gpt/paddle_outputs.npz").value().at(0);
  EXPECT_EQ(actual.name, paddle.name);
  EXPECT_FALSE(Compare(actual.tensor, paddle.tensor).Exceeds(1e-4));
  return report;
}

TEST(RunTest, ChecksAHalfAgainstFloat32) {
  const Command run = {"run", kModel, kInputs, "--mesh=2", "--check"};
  const auto error = [&](const char* dtype) -> double {
    return Report(run + Command{dtype})["max_abs_error"];
  };
  const double of_float16 = error("--dtype=Float16");
  EXPECT_GT(of_float16, 1e-4);
  EXPECT_GT(error("--dtype=bfloat16"), of_float16);
  const Outcome strict =
      Regatta(run + Command{"--dtype=bfloat16", "--tolerance=1e-4"});
  EXPECT_EQ(strict.status, 1);
  EXPECT_TRUE(absl::StrContains(strict.err, "--check failed")) << strict.err;
}

// A copy of the example with other contents, in a folder of its own.
std::string Variant(std::string_view name, std::string_view program,
                    std::string_view weights) {
  const std::string folder = Scratch(name);
  std::filesystem::create_directory(folder);
  EXPECT_OK(WriteFile(folder + "/model.json", program));
  EXPECT_OK(WriteFile(folder + "/model.pdiparams", weights));
  return folder;
}

TEST(RunTest, ExplainsItselfAtAGlance) {
  const Outcome outcome = Regatta({"run", kModel, "--mesh=2x2", "--check"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  for (const char* text : {"4 ranks", "[x*y,_]", "25% of the FLOPs",
                           "Communication  none", "Step time", "passed"}) {
    EXPECT_TRUE(absl::StrContains(outcome.out, text)) << text << outcome.out;
  }
}

TEST(RunTest, BatchSplitSharesTheWork) {
  for (const auto& [mesh, largest_rows] :
       {std::pair("1", 8), std::pair("2", 4), std::pair("3", 3)}) {
    const Json report = RunLikePaddle({"--mesh", mesh});
    const std::vector<int64_t> flops = report["flops_per_rank"];
    EXPECT_EQ(std::ranges::max(flops) * 8,
              report["flops_unsplit"].get<int64_t>() * largest_rows);
    EXPECT_EQ(report["communicated_bytes"], 0);
  }
}

TEST(RunTest, MegatronPinsNeedTwoAllReducesInEachLayer) {
  // On 3 ranks the 4 heads split as 2, 1, 1.
  for (const auto& [mesh, qkv_quarters] :
       {std::pair("2x2", 2), std::pair("1x3", 2), std::pair("1x4", 1)}) {
    const Json report = RunLikePaddle({"--mesh", mesh, kMegatron});
    ASSERT_EQ(report["collectives"].size(), 4);
    for (const Json& collective : report["collectives"]) {
      EXPECT_EQ(collective["kind"], "all_reduce");
    }
    for (const Json& weight : report["parameters"]) {
      if (!weight["name"].get<std::string>().ends_with(".qkv.w")) continue;
      EXPECT_EQ(weight["bytes_per_rank"].get<int64_t>() * 4,
                weight["bytes"].get<int64_t>() * qkv_quarters);
    }
  }
}

TEST(RunTest, SavedPlanRunsTheSameWay) {
  const std::string plan = Scratch("plan.json");
  const Json first =
      RunLikePaddle({"--mesh=2x2", kMegatron, "--save-plan", plan});
  const Json second = RunLikePaddle({"--plan", plan});
  EXPECT_EQ(second["collectives"], first["collectives"]);
  EXPECT_EQ(second["parameters"], first["parameters"]);

  EXPECT_EQ(Regatta({"run", kModel, "--plan", plan, "--mesh=4"}).status, 2);
  Json edited = Json::parse(ReadFile(plan).value());
  edited["model_fingerprint"] = "0";
  ASSERT_OK(WriteFile(plan, edited.dump()));
  EXPECT_TRUE(absl::StrContains(Regatta({"run", kModel, "--plan", plan}).err,
                                "another model"));
}

TEST(RunTest, FailedCheckNamesTheFirstOpThatDiffers) {
  // With no tolerance, the first sum that is added up in two parts differs.
  const Outcome outcome =
      Regatta({"run", kModel, "--mesh=2", "--check", "--nosearch",
               "--tolerance=0", "--shard=*.proj.w=[x,_]"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(absl::StrContains(outcome.out, "FAILED"));
  EXPECT_TRUE(
      absl::StrContains(outcome.err, "the first op that differs is matmul '"))
      << outcome.err;
}

TEST(RunTest, DumpsStagesAndProfiles) {
  const std::string trace = Scratch("trace.json");
  const Outcome outcome =
      Regatta({"run", kModel, "--mesh=1x2", kMegatron, "--nosearch", "--nofuse",
               "--profile", "--trace", trace, "--dump-dir", Scratch("dump")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(absl::StrContains(outcome.out, "Costliest ops"));
  EXPECT_EQ(Json::parse(ReadFile(trace).value())["traceEvents"].back()["pid"],
            1);
  EXPECT_TRUE(absl::StrContains(
      ReadFile(Scratch("dump/model-00-import.dot")).value(), "digraph"));
  EXPECT_TRUE(absl::StrContains(
      ReadFile(Scratch("dump/rank1-00-partition.txt")).value(), "reshard("));
}

TEST(InspectTest, DescribesTheModel) {
  const Json report = Report({"inspect", "examples/tiny_gpt/model"});
  EXPECT_EQ(report["inputs"],
            Json::parse(R"([{"name":"ids","dtype":"int64","shape":[8,16]}])"));
  EXPECT_EQ(report["outputs"].size(), 1);
  EXPECT_EQ(report["unsupported_ops"], Json::array());
  // The file adds a header of a few dozen bytes to each weight.
  const auto file_bytes = static_cast<int64_t>(
      std::filesystem::file_size("examples/tiny_gpt/model.pdiparams"));
  EXPECT_NEAR(report["parameter_bytes"].get<int64_t>(), file_bytes,
              40 * report["parameters"].size());
}

TEST(BadInputTest, ExitsWithTwoAndNamesTheCause) {
  const std::string program = ReadFile("examples/tiny_gpt/model.json").value();
  const std::string weights =
      ReadFile("examples/tiny_gpt/model.pdiparams").value();
  const std::string strange = absl::StrReplaceAll(
      program, {{"1.softmax\"", "1.warp\""}, {"1.layer_norm\"", "1.weft\""}});
  const std::string copy = Variant("copy", program, weights);
  const std::string open = Variant(
      "open", absl::StrReplaceAll(program, {{"[8,16]", "[-1,16]"}}), weights);
  const auto inputs = [](const char* name, const TensorType& type,
                         double value = 1) {
    const std::string path =
        Scratch(absl::StrCat(name, type.ToString(), ".npz"));
    EXPECT_OK(WriteNpz(path, {NamedTensor{name, Tensor::Full(type, value)}}));
    return absl::StrCat("--inputs=", path);
  };
  const auto run = [](const std::string& model, const Command& flags = {}) {
    return Command{"run", model, "--mesh=2"} + flags;
  };
  const std::pair<Command, const char*> cases[] = {
      {{}, "no command"},
      {{"sail"}, "unknown command 'sail'"},
      {{"run"}, "MODEL is missing"},
      {{"run", kModel}, "--mesh is needed"},
      {{"run", kModel, "--mesh=2y2"}, "--mesh: '2y2' is not a mesh"},
      {run(kModel, {"--meshes=2"}), "unknown flag --meshes"},
      {run(kModel, {"--mesh=2"}), "--mesh is given twice"},
      {run(kModel, {"--repeat=often"}), "--repeat: 'often'"},
      {run(kModel, {"--repeat=0"}), "--repeat must be"},
      {run(kModel, {"--device=cuda"}), "no CUDA support"},
      {run(kModel, {"--dtype=int8"}), "--dtype must be float32, float16 or"},
      {run(kModel, {"--outputs=no/such/out.npz"}), "cannot write no/such"},
      {run(copy, {"--save-plan", copy + "/model.json"}),
       "this command reads it"},
      {run(kModel,
           {"--outputs", Scratch("both"), "--save-plan", Scratch("./both")}),
       "--outputs and --save-plan name the same file"},
      {run(kModel, {"--plan", Scratch("open/model.json"), "--outputs",
                    Scratch("open/model.json")}),
       "this command reads it"},
      {run(kModel, {"--inputs=~/absent.npz"}), "/tmp/absent.npz"},
      {run(kModel, {"--inputs="}), "--inputs needs a value"},
      {run(kModel, {"--trace=t.json"}), "--trace needs --profile"},
      {run(kModel, {"--out=o.npz"}), "did you mean --outputs?"},
      {{"plan", open, "--mesh=2"}, "give --batch=N, or sizes such as"},
      {run(open), "--shape=ids=8x16"},
      {run("nowhere/model"), "nowhere/model"},
      {run(Variant("empty", "", weights)), "empty/model.json"},
      {run(Variant("cut", program.substr(0, 999), weights)), "cut/model.json"},
      {run(Variant("foreign", "{\"a\": 1}", weights)), "foreign/model.json"},
      {run(Variant("short", program, weights.substr(0, 9999))),
       "short/model.pdiparams"},
      {run(Variant("strange", strange, weights)), "warp (2), weft (5)"},
      {run(kModel, {inputs("idz", {DataType::kInt64, {8, 16}})}),
       "input 'ids' (int64[8x16]) is missing"},
      {run(kModel, {inputs("ids", {DataType::kInt64, {8, 15}})}), "8x15"},
      {run(kModel, {inputs("ids", {DataType::kFloat64, {8, 16}}, 1.5)}),
       "1.5, which does not fit"},
      {run(kModel, {"--shape=idz=8x16"}), "no input 'idz'"},
      {run(kModel, {"--shard=ids=[x"}), "pin on 'ids'"},
      {run(kModel, {"--shard=ids=[y,_]"}), "no axis 'y'"},
      {run(kModel, {"--shard=lin*=[x,_]"}), "'lin*' matches no"},
  };
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = Regatta(arguments);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_EQ(outcome.out, "") << cause;
    EXPECT_TRUE(absl::StrContains(outcome.err, cause)) << outcome.err;
  }
}

}  // namespace
}  // namespace regatta
