// Files and flags as people really save and type them.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "auto_parallel/cost/cluster_file.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "nlohmann/json.hpp"
#include "runtime/step/compare.h"
#include "tests/cli/fixture.h"

namespace regatta {
namespace {

using Json = nlohmann::json;

template <typename T>
std::string Bytes(const std::vector<T>& values, bool is_big_endian = false) {
  std::string bytes;
  for (const T& value : values) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
    if (is_big_endian) std::reverse(bytes.end() - sizeof(T), bytes.end());
  }
  return bytes;
}

std::string AsOnWindows(const std::string& json) {
  return absl::StrCat("\xEF\xBB\xBF",
                      absl::StrReplaceAll(json, {{"\n", "\r\n"}}), "\r\n");
}

class OrdinaryInputTest : public InputTest {
 protected:
  // [[1, 2], [3, 4], [5, 6]].
  static std::vector<std::string> WaysToSaveX() {
    return {
        Npy("<f4", "True", "(3, 2)", Bytes<float>({1, 3, 5, 2, 4, 6})),
        Npy(">f4", "False", "(3, 2)", Bytes<float>({1, 2, 3, 4, 5, 6}, true)),
        Npy("<f8", "False", "(3, 2)", Bytes<double>({1, 2, 3, 4, 5, 6})),
        Npy(">f8", "True", "(3, 2)", Bytes<double>({1, 3, 5, 2, 4, 6}, true))};
  }

  void ExpectPaddlesOutputs(const Command& arguments) const {
    Succeeds(arguments + Command{"--outputs", Path("résultat 1.npz")});
    ASSERT_OK_AND_ASSIGN(const auto actual, ReadNpz(Path("résultat 1.npz")));
    ASSERT_OK_AND_ASSIGN(const auto paddle,
                         ReadNpz("examples/tiny_gpt/paddle_outputs.npz"));
    EXPECT_FALSE(Compare(actual[0].tensor, paddle[0].tensor).Exceeds(1e-4));
  }
};

TEST_F(OrdinaryInputTest, RunTakesArraysHoweverTheyAreStored) {
  const std::string model = PutModel("线性 model");
  bool compress = false;
  for (const std::string& x : WaysToSaveX()) {
    compress = !compress;
    Succeeds({"run", model, "--mesh=1", "--outputs", Path("out.npz"),
              "--inputs", PutZip("in.npz", {{"x.npy", x}}, compress)});
    ASSERT_OK_AND_ASSIGN(const auto outputs, ReadNpz(Path("out.npz")));
    EXPECT_EQ(outputs[0].tensor.ToDoubles(),
              (std::vector<double>{9, 12, 15, 19, 26, 33, 29, 40, 51}));
  }
}

TEST_F(OrdinaryInputTest, RunConvertsALargeUnsignedMaskInBlocks) {
  constexpr int kRows = 600'001;
  std::vector<uint16_t> mask;
  std::vector<double> expected;
  for (int row = 0; row < kRows; ++row) {
    const bool first = row % 3 == 0;
    const bool second = row % 7 == 0;
    mask.insert(mask.end(), {first, second});
    for (const int column : {1, 2, 3}) {
      expected.push_back((first ? column : 0) + (second ? column + 3 : 0));
    }
  }
  const std::string x =
      Npy(">u2", "False", absl::StrCat("(", kRows, ", 2)"), Bytes(mask, true));
  for (const bool compress : {false, true}) {
    Succeeds({"run", PutModel("model"), "--mesh=1", "--outputs",
              Path("out.npz"), "--inputs",
              PutZip("in.npz", {{"x.npy", x}}, compress)});
    ASSERT_OK_AND_ASSIGN(const auto outputs, ReadNpz(Path("out.npz")));
    EXPECT_TRUE(outputs[0].tensor.ToDoubles() == expected);
  }
}

TEST_F(OrdinaryInputTest, TrainTakesArraysHoweverTheyAreStored) {
  // The targets are the outputs, less 1 in the first row and 3 in the second.
  const std::string targets =
      Npy(">f8", "False", "(3, 3)",
          Bytes<double>({8, 11, 14, 16, 23, 30, 29, 40, 51}, true));
  const std::vector<std::string> ways = WaysToSaveX();
  Put("données/x.npy", ways[0]);
  Put("données/t.npy", targets);
  for (const std::string& data :
       {Path("données"),
        PutZip("stored.npz", {{"x.npy", ways[1]}, {"t.npy", targets}}),
        PutZip("packed.npz", {{"x.npy", ways[3]}, {"t.npy", targets}}, true)}) {
    const Json report = Json::parse(
        Succeeds({"train", PutModel("model"), "--mesh=1", "--data", data,
                  "--loss= MSE: y, t", "--steps=1", "--batch=2", "--json",
                  "--checkpoint", data + " 检查点"}));
    EXPECT_FLOAT_EQ(report["losses"][0].get<float>(), (1 + 9) / 2.0) << data;
  }
}

TEST_F(OrdinaryInputTest, Int32TokensGivePaddlesOutputs) {
  ASSERT_OK_AND_ASSIGN(auto inputs, ReadNpz("examples/tiny_gpt/inputs.npz"));
  Tensor& ids = inputs[0].tensor;
  ids = Tensor::FromInts({DataType::kInt32, ids.shape()}, ids.ToInts());
  ASSERT_OK(WriteNpz(Path("in.npz"), inputs));
  ExpectPaddlesOutputs(
      {"run", "examples/tiny_gpt", "--mesh=1", "--inputs", Path("in.npz")});
}

TEST_F(OrdinaryInputTest, TextMayComeFromWindowsWithSpacesAndCapitals) {
  const std::string inputs = "--inputs=examples/tiny_gpt/inputs.npz";
  ExpectPaddlesOutputs({"RUN", "examples/tiny_gpt", inputs, "--Mesh", "2X2",
                        "--shard= ids = [ X , _ ] ;\r\n *.fc.w = [_, y] ; ",
                        "--save_plan", Path("plan.json")});

  // The plan's fingerprint must hold for the copy too.
  const std::string program = ReadFile("examples/tiny_gpt/model.json").value();
  Put("Modèle 2/GPT.JSON",
      AsOnWindows(absl::StrReplaceAll(program, {{"},{", "},\n{"}})));
  Put("Modèle 2/GPT.pdiparams",
      ReadFile("examples/tiny_gpt/model.pdiparams").value());
  const std::string plan = AsOnWindows(ReadFile(Path("plan.json")).value());
  const std::string cluster = AsOnWindows(ClusterToJson(LocalCluster(4)));
  ExpectPaddlesOutputs({"run", Path("Modèle 2/"), inputs, "--plan",
                        Put("my plan.json", plan), "--cluster",
                        Put("my cluster.json", cluster)});
}

TEST_F(OrdinaryInputTest, SpacesInALayoutChangeNothing) {
  const auto reshard = [](const char* mesh, const char* from, const char* to) {
    return Succeeds({"reshard", "--tensor=12x12", "--mesh", mesh, "--from",
                     from, "--to", to});
  };
  EXPECT_EQ(reshard(" 4 X 3 ", " [ X / 2 , _ ] + Max ( y ) ",
                    "[ _ , ( 2 , 6 : y * x % 2 ) ]"),
            reshard("4x3", "[x/2,_]+max(y)", "[_,(2,6:y*x%2)]"));
}

}  // namespace
}  // namespace regatta
