#include "framework/io/write_folder.h"

#include <filesystem>
#include <iterator>
#include <string>
#include <vector>

#include "framework/base/tensor.h"
#include "framework/io/file.h"
#include "framework/io/safetensors.h"
#include "framework/io/save_safetensors.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

FileToWrite FileWith(const std::string& name, const std::string& text) {
  return {name, [text](AppendBytes append) { return append(text); }};
}

int64_t CountEntries(const std::string& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

TEST(WriteFolderTest, ReplacesItsOwnFolderWholeOrNotAtAll) {
  const std::string parent = MakeTestFolder();
  const std::string out = parent + "/out";
  PutFile(out + ".incomplete-1-0/half", "of a killed run");
  ASSERT_OK(WriteFolder(out, {FileWith("a", "1"), FileWith("in/b", "2")}));
  ASSERT_OK(PrepareFolder(out, 0));

  const FileToWrite failing{
      "c", [](AppendBytes) { return absl::InternalError("no weight"); }};
  EXPECT_TRUE(
      FailsWith(WriteFolder(out, {FileWith("a", "3"), failing}), "no weight"));
  EXPECT_EQ(ReadFile(out + "/a").value(), "1");
  EXPECT_EQ(CountEntries(parent), 1);

  fs::create_directory_symlink(out, parent + "/link");
  ASSERT_OK(WriteFolder(parent + "/link/", {FileWith("a", "3")}));
  EXPECT_EQ(ReadFile(out + "/a").value(), "3");
  EXPECT_FALSE(fs::exists(out + "/in"));
  EXPECT_EQ(CountEntries(parent), 2);
}

TEST(WriteFolderTest, KeepsBothWhenAnotherFileHasComeSince) {
  const std::string out = MakeTestFolder() + "/out";
  ASSERT_OK(WriteFolder(out, {FileWith("in/a", "1")}));
  PutFile(out + "/in/notes", "mine");
  EXPECT_TRUE(FailsWith(PrepareFolder(out, 0), "holds 'in/notes'"));
  const std::string message(WriteFolder(out, {FileWith("a", "2")}).message());
  EXPECT_EQ(ReadFile(out + "/in/notes").value(), "mine");
  EXPECT_EQ(ReadFile(message.substr(message.rfind(" in /") + 4) + "/a").value(),
            "2");
}

TEST(WriteFolderTest, KeepsALinkThatHasTakenAFilesPlace) {
  const std::string out = MakeTestFolder() + "/out";
  ASSERT_OK(WriteFolder(out, {FileWith("a", "1")}));
  fs::remove(out + "/a");
  fs::create_symlink("../mine", out + "/a");
  EXPECT_TRUE(FailsWith(PrepareFolder(out, 0), "holds 'a'"));
}

TEST(WriteFolderTest, FindsOutEarlyWhatWouldFail) {
  const std::string parent = MakeTestFolder();
  const std::string file = PutFile(parent + "/file", "");
  EXPECT_TRUE(FailsWith(PrepareFolder(file, 0), "Not a directory"));
  EXPECT_TRUE(FailsWith(PrepareFolder(file + "/out", 0), "Not a directory"));
  EXPECT_TRUE(FailsWith(PrepareFolder(parent + "/out", int64_t{1} << 62),
                        "but its disk has"));
}

TEST(WriteFolderTest, CutsLargeSafetensorsIntoFilesWithAnIndex) {
  const TensorType type{DataType::kBFloat16, {3}};
  const std::vector<ModelTensor> tensors = {
      {"a", "1", type}, {"b", "2", type}, {"c\"", "3", type}};
  const auto fetch = [&](const std::string& var) -> absl::StatusOr<Tensor> {
    return Tensor::Full({DataType::kFloat32, {3}}, std::stod(var));
  };
  const std::string out = MakeTestFolder() + "/out";
  ASSERT_OK(WriteFolder(out, SafetensorsFiles("model", tensors, 12, fetch)));
  const Safetensors read =
      Safetensors::Open(out + "/model.safetensors.index.json").value();
  ASSERT_EQ(read.files.size(), 2);
  EXPECT_EQ(read.files[1].path, out + "/model-00002-of-00002.safetensors");
  for (const ModelTensor& tensor : tensors) {
    EXPECT_EQ(read.tensors.at(tensor.name).Map().value().Clone(),
              Tensor::Full(type, std::stod(tensor.var)));
  }
}

}  // namespace
}  // namespace regatta
