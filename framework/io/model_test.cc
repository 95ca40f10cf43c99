#include "framework/io/model.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "framework/io/file.h"
#include "framework/program_proto.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Names = std::vector<std::string>;
using std::string_literals::operator""s;

std::string Saved(const std::string& extension) {
  return ReadFile("framework/io/testdata/stateful" + extension).value();
}

Names NamesOf(const std::vector<ModelTensor>& tensors) {
  Names names;
  for (const ModelTensor& tensor : tensors) names.push_back(tensor.name);
  return names;
}

// Feeds b and then a, in the other order of columns. Weights are float32[2].
std::string LegacyProgram(const Names& weights = {"w", "v"}) {
  ProgramDesc program;
  BlockDesc& block = *program.mutable_block(0);
  block.Var("feed")->set_type(VarType::kFeedMinibatch);
  block.Var("feed")->set_persistable(true);
  for (const auto& [name, column] : {std::pair{"b", 1}, {"a", 0}}) {
    block.Var(name)->set_shape({-1, 2});
    OpDesc& feed = *block.AppendOp(OpDesc("feed"));
    feed.SetOutput("Out", {name});
    feed.SetAttr("col", column);
  }
  OpDesc& fetch = *block.AppendOp(OpDesc("fetch"));
  fetch.SetInput("X", {"b"});
  fetch.SetAttr("col", 0);
  for (const std::string& name : weights) {
    block.Var(name)->set_shape({2});
    block.Var(name)->set_persistable(true);
  }
  return SerializeProgram(program).value();
}

// One tensor of a weights file. The default desc says float32[2].
std::string Record(const std::string& data,
                   const std::string& desc = "\x08\x05\x10\x02") {
  return std::string(16, '\0') + static_cast<char>(desc.size()) + "\0\0\0"s +
         desc + data;
}

absl::StatusOr<std::vector<NamedTensor>> LoadWeights(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(path));
  return MapWeights(model);
}

std::string BytesOf(const NamedTensor& named) {
  return {named.tensor.data<char>(),
          static_cast<size_t>(named.tensor.byte_size())};
}

TEST(LoadModelTest, ReadsWhatPaddleSaved) {
  ASSERT_OK_AND_ASSIGN(const Model model,
                       LoadModel("framework/io/testdata/stateful"));
  EXPECT_EQ(model.format, ModelFormat::kPir);
  EXPECT_EQ(NamesOf(model.inputs), (Names{"z", "a"}));
  EXPECT_EQ(model.inputs[0].type, (TensorType{DataType::kFloat32, {-1, 1, 2}}));
  EXPECT_EQ(NamesOf(model.outputs), (Names{"fetch_name_0", "fetch_name_1"}));
  EXPECT_EQ(model.outputs[0].var, "add_0.out");
  EXPECT_EQ(NamesOf(model.parameters),
            (Names{"generated_tensor_0", "lstm_cell_0.b_0", "lstm_cell_0.b_1",
                   "lstm_cell_0.w_0", "lstm_cell_0.w_1"}));
  ASSERT_OK_AND_ASSIGN(const auto weights, MapWeights(model));
  EXPECT_EQ(weights.at(0).tensor.Clone().ToDoubles(),
            (std::vector<double>{3, 4}));
}

TEST(LoadModelTest, OrdersLegacyInputsByColumn) {
  ASSERT_OK_AND_ASSIGN(
      const Model model,
      LoadModel(PutFile(MakeTestFolder() + "/m.pdmodel", LegacyProgram())));
  EXPECT_EQ(model.format, ModelFormat::kProgramDesc);
  EXPECT_EQ(NamesOf(model.inputs), (Names{"a", "b"}));
  EXPECT_EQ(NamesOf(model.outputs), Names{"b"});
  EXPECT_EQ(NamesOf(model.parameters), (Names{"v", "w"}));
  EXPECT_EQ(model.weights_path, "");
  EXPECT_TRUE(
      FailsWith(MapWeights(model), "m.pdmodel: its weights are missing"));
}

TEST(LoadModelTest, TakesAFileAPrefixOrAFolder) {
  const std::string folder = MakeTestFolder();
  const std::string program = PutFile(folder + "/v1.5.JSON", Saved(".json"));
  const std::string weights = PutFile(folder + "/v1.5.PdiParams", "");
  PutFile(folder + "/v1.5.pdmodel", LegacyProgram());
  PutFile(folder + "/v1.5.pdiparams.info", "");
  PutFile(folder + "/config.json", "{}");
  for (const std::string& path :
       {program, folder + "/v1.5", folder, folder + "/"}) {
    ASSERT_OK_AND_ASSIGN(const Model model, LoadModel(path));
    EXPECT_EQ(model.program_path, program);
    EXPECT_EQ(model.weights_path, weights);
  }
  PutFile(folder + "/other.pdmodel", LegacyProgram());
  EXPECT_TRUE(FailsWith(LoadModel(folder), "several models"));
  EXPECT_TRUE(FailsWith(LoadModel(folder), "other.pdmodel"));
  EXPECT_OK(LoadModel(folder + "/other").status());
}

TEST(LoadModelTest, SaysWhenThereIsNoModel) {
  const std::string folder = MakeTestFolder();
  EXPECT_TRUE(absl::IsNotFound(LoadModel("").status()));
  EXPECT_TRUE(FailsWith(LoadModel(folder + "/a/b"), "a/b: no such file"));
  EXPECT_TRUE(FailsWith(LoadModel(folder), "the folder has no Paddle program"));
  PutFile(folder + "/state.pdparams", "");
  EXPECT_TRUE(FailsWith(LoadModel(folder), "paddle.jit.save"));
  EXPECT_TRUE(FailsWith(LoadModel(folder + "/state"), "paddle.jit.save"));
}

TEST(LoadModelTest, SaysWhatAForeignFileIs) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "m.pdmodel: not a Paddle program: it is empty"},
      {LegacyProgram().substr(0, 60), "truncated"},
      {Saved(".json").substr(0, 999), "truncated"},
      {Saved(".pdiparams"), "Paddle's weights"},
      {"\x80\x04\x95", "pickle"},
      {"\x08\x07\x12\x07pytorch", "ONNX"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\n<!DOCTYPE html>", "web page"},
      {"\x10\0\0\0\0\0\0\0{\"a\":"s, "safetensors"},
      {"[1, 2]", "it is JSON, but"},
      {"hello", "not a Paddle program"},
  };
  const std::string path = MakeTestFolder() + "/m.pdmodel";
  for (const auto& [bytes, cause] : cases) {
    const absl::Status status = LoadModel(PutFile(path, bytes)).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_TRUE(FailsWith(status, cause));
  }
}

TEST(LoadModelTest, TheFingerprintFollowsOnlyTheProgram) {
  const auto fingerprint = [](const std::string& json) {
    return LoadModel(PutFile(MakeTestFolder() + "/m.json", json))->fingerprint;
  };
  const std::string json = Saved(".json");
  EXPECT_EQ(fingerprint(json).size(), 16);
  EXPECT_EQ(fingerprint(json), fingerprint("\xEF\xBB\xBF" + json + "\r\n"));
  EXPECT_NE(fingerprint(json),
            fingerprint(absl::StrReplaceAll(json, {{"1.add", "1.pow"}})));
}

TEST(MapWeightsTest, ReadsEachLayoutOfFiles) {
  const std::string v = Record("vvvvvvvv");
  // With one level of LoD, of 8 bytes.
  const std::string w = "\0\0\0\0\1\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0offsets!"s +
                        Record("wwwwwwww").substr(12);
  const std::vector<std::pair<std::string, std::string>> layouts[] = {
      {{"m.pdmodel", LegacyProgram()}, {"m.pdiparams", v + w}},
      {{"__model__", LegacyProgram()}, {"__params__", v + w}},
      {{"model", LegacyProgram()}, {"params", v + w}},
      {{"__model__", LegacyProgram({"a/v", "w"})}, {"a/v", v}, {"w", w}},
  };
  for (const auto& files : layouts) {
    const std::string folder = MakeTestFolder();
    for (const auto& [name, bytes] : files) {
      PutFile(absl::StrCat(folder, "/", name), bytes);
    }
    ASSERT_OK_AND_ASSIGN(const auto weights, LoadWeights(folder));
    ASSERT_EQ(weights.size(), 2);
    EXPECT_EQ(BytesOf(weights[0]), "vvvvvvvv");
    EXPECT_EQ(BytesOf(weights[1]), "wwwwwwww");
  }
}

TEST(MapWeightsTest, NamesTheTensorThatDoesNotFit) {
  const std::string good = Record("12345678");
  const std::pair<std::string, std::string> cases[] = {
      {"", "m.pdiparams: not Paddle's weights: it is empty"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS"},
      {good,
       "holds 1 tensors, but the program has 2; the first without one is 'w'"},
      {good + Record("1234"), "tensor 'w': the file is truncated"},
      {good + good + "x", "1 bytes follow 'w'"},
      {Record("12345678", "\x08\x02\x10\x02") + good,
       "'v': the program needs float32[2], but the file has int32[2]"},
      {Record("", "\x08\x05\x10\x80\x80\x80\x80\x80\x20"), "[1099511627776]"},
      {"\0\0\0\0"s + std::string(30, '\xff'),
       "tensor 'v': the file is truncated"},
      {good + Record("", "\xff"), "'w': its header is damaged"},
  };
  const std::string prefix = MakeTestFolder() + "/m";
  PutFile(prefix + ".pdmodel", LegacyProgram());
  for (const auto& [bytes, cause] : cases) {
    PutFile(prefix + ".pdiparams", bytes);
    EXPECT_TRUE(FailsWith(LoadWeights(prefix), cause));
  }
}

TEST(MapWeightsTest, ANameNeverLeavesTheFolder) {
  const std::string folder = MakeTestFolder();
  const std::string outside = PutFile(folder + "/outside", Record("12345678"));
  PutFile(folder + "/m/w", Record("12345678"));
  PutFile(folder + "/m/a/b", "");
  for (const std::string& name : {"../outside"s, "a/../../outside"s, outside}) {
    PutFile(folder + "/m/__model__", LegacyProgram({name, "w"}));
    EXPECT_TRUE(FailsWith(LoadWeights(folder + "/m"), "leads outside"));
  }
  PutFile(folder + "/m/__model__", LegacyProgram({"v", "w"}));
  EXPECT_TRUE(FailsWith(LoadWeights(folder + "/m"), "m/v: No such file"));
}

TEST(LoadModelTest, SurvivesDamage) {
  const std::string prefix = MakeTestFolder() + "/m";
  ExpectDamageIsSurvived(LegacyProgram(), 2000, [&](const std::string& bytes) {
    return LoadModel(PutFile(prefix + ".pdmodel", bytes)).status();
  });
  ASSERT_OK_AND_ASSIGN(Model model,
                       LoadModel("framework/io/testdata/stateful"));
  ExpectDamageIsSurvived(
      Saved(".pdiparams"), 1000, [&](const std::string& bytes) {
        model.weights_path = PutFile(prefix + ".pdiparams", bytes);
        return MapWeights(model).status();
      });
}

struct Published {
  std::string folder;
  size_t inputs;
  std::string first_input;
  bool has_weights;
};

TEST(PublishedModelsTest, LoadAndAreWrittenBackByteForByte) {
  const std::string models = PublishedModelsFolder();
  if (models.empty()) GTEST_SKIP() << "../shared/models is not there";
  const Published published[] = {
      {"custom_gap", 1, "", true},
      {"fluid_fit_a_line", 1, "x", true},
      {"lac_bigru", 2, "token_ids", false},
      {"mobilenetv1_qat", 1, "", false},
      {"ocr_v2_cls", 1, "x", true},
      {"ocr_v4_rec", 1, "x", false},
      {"picodet_s", 2, "image", false},
      {"pir_ifelse", 2, "0", true},
      {"pir_ocr_v5_mobile_det", 1, "x", false},
      {"pir_ocr_v5_mobile_rec", 1, "x", false},
      {"pir_slanet", 1, "x", false},
      {"rec_dnn", 408, "", false},
      {"resnet50", 1, "inputs", false},
      {"slanet", 1, "x", false},
      {"train_ctr_main", 0, "", false},
  };
  for (const auto& [folder, inputs, first_input, has_weights] : published) {
    SCOPED_TRACE(folder);
    ASSERT_OK_AND_ASSIGN(const Model model,
                         LoadModel(absl::StrCat(models, "/", folder)));
    ASSERT_EQ(model.inputs.size(), inputs);
    EXPECT_TRUE(first_input.empty() || model.inputs[0].name == first_input);
    EXPECT_EQ(model.outputs.empty(), inputs == 0);
    EXPECT_EQ(
        MapWeights(model).status().code(),
        has_weights ? absl::StatusCode::kOk : absl::StatusCode::kNotFound);
    if (model.format == ModelFormat::kProgramDesc) {
      EXPECT_TRUE(SerializeProgram(model.program).value() ==
                  ReadFile(model.program_path).value());
    }
  }
}

}  // namespace
}  // namespace regatta
