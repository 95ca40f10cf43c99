#include "runtime/checkpoint/export.h"

#include <filesystem>
#include <string>
#include <vector>

#include "framework/io/file.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "ops/import/import.h"

namespace regatta {
namespace {

absl::StatusOr<Export> Prepare(const Model& model, const std::string& prefix,
                               const std::vector<std::string>& outputs = {}) {
  return PrepareExport(model, ReadFile(model.program_path).value(), prefix,
                       outputs);
}

TEST(ExportTest, WritesPaddlesOwnBytesOrLeavesTheOldOnes) {
  ASSERT_OK_AND_ASSIGN(const Model model, LoadModel("examples/tiny_gpt"));
  ASSERT_OK_AND_ASSIGN(const auto weights, MapWeights(model));
  const std::string prefix = MakeTestFolder() + "/new/model";
  ASSERT_OK_AND_ASSIGN(const Export target, Prepare(model, prefix));
  size_t next = 0;
  ASSERT_OK(WriteExport(
      target, [&](const std::string&) { return weights[next++].tensor; }));
  EXPECT_TRUE(FailsWith(
      WriteExport(target,
                  [&](const std::string&) { return weights[0].tensor; }),
      "but the program needs"));
  EXPECT_TRUE(ReadFile(prefix + ".json") == ReadFile(model.program_path));
  EXPECT_TRUE(ReadFile(prefix + ".pdiparams") == ReadFile(model.weights_path));

  PutFile(prefix + ".pdmodel", "");
  EXPECT_TRUE(FailsWith(Prepare(model, prefix), "would lose its weights"));
  EXPECT_TRUE(FailsWith(
      Prepare(model, prefix + "2", {"fetch_name_0", "fetch_name_0"}), "twice"));
}

TEST(ExportTest, FailingAtTheProgramKeepsTheOldWeights) {
  ASSERT_OK_AND_ASSIGN(const Model model, LoadModel("examples/tiny_gpt"));
  ASSERT_OK_AND_ASSIGN(const auto weights, MapWeights(model));
  const std::string prefix = MakeTestFolder() + "/model";
  PutFile(prefix + ".pdiparams", "old");
  std::filesystem::create_symlink("/dev/full", prefix + ".json");
  ASSERT_OK_AND_ASSIGN(const Export target, Prepare(model, prefix));
  size_t next = 0;
  const auto fetch = [&](const std::string&) { return weights[next++].tensor; };
  EXPECT_TRUE(FailsWith(WriteExport(target, fetch), ".json: No space left"));
  EXPECT_EQ(ReadFile(prefix + ".pdiparams").value(), "old");
}

// Both outputs of these models come from a loop that reads outer values.
TEST(ExportTest, KeepsWhatLoopsNeedAndOrdersTheOutputs) {
  if (PublishedModelsFolder().empty())
    GTEST_SKIP() << "the published models are absent";
  for (const char* name : {"/slanet", "/pir_slanet"}) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const Model model,
                         LoadModel(PublishedModelsFolder() + name));
    const std::string first = model.outputs[0].name;
    const std::string second = model.outputs[1].name;
    for (const std::vector<std::string>& outputs :
         {std::vector{second, first}, std::vector{second}}) {
      ASSERT_OK_AND_ASSIGN(
          const Export target,
          Prepare(model, MakeTestFolder() + "/model", outputs));
      ASSERT_OK_AND_ASSIGN(
          const Model pruned,
          LoadModel(PutFile(target.program_path, target.program.contents)));
      ASSERT_EQ(pruned.outputs.size(), outputs.size());
      EXPECT_EQ(pruned.outputs[0].name, second);
      EXPECT_EQ(pruned.parameters.size(), target.program.parameters.size());
      EXPECT_OK(ops::ImportFirstSegment(
                    pruned, {{model.inputs[0].name, {1, 3, 488, 488}}})
                    .status());
    }
  }
}

}  // namespace
}  // namespace regatta
