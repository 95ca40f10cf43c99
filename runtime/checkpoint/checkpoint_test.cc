#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/shard.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "ops/collective/in_process.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/checkpoint/writer.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

struct Split {
  const char* mesh;
  const char* layout;
};

Tensor Counting(const Shape& shape) {
  std::vector<double> values(NumElements(shape));
  std::iota(values.begin(), values.end(), 1);
  return Tensor::FromDoubles({DataType::kFloat32, shape}, values);
}

// Saves `whole` as the weight "w" and as its "velocity".
absl::Status Write(const std::string& folder, const Tensor& whole,
                   const Split& split) {
  const ProcessMesh mesh = ProcessMesh::Parse(split.mesh).value();
  const Layout layout = ParseLayout(split.layout, whole.shape(), mesh).value();
  std::vector<int64_t> positions(mesh.size());
  std::iota(positions.begin(), positions.end(), 0);
  const HeldTensor held[] = {
      {"w", "", whole.dtype(), layout, positions},
      {"w", "velocity", whole.dtype(), layout, positions}};
  return RunInProcess(mesh.size(), [&](Communicator& world) {
    const auto shard = [&](size_t) {
      return Select(whole,
                    ShardSelection(layout, mesh.CoordinatesAt(world.rank())));
    };
    return WriteCheckpoint(folder, {7, 56, {{"seed", "3"}}}, held, mesh, shard,
                           world);
  });
}

absl::StatusOr<Tensor> ReadWhole(const std::string& folder,
                                 const TensorType& type) {
  REGATTA_ASSIGN_OR_RETURN(CheckpointReader reader,
                           CheckpointReader::Open(folder));
  const Selection all = ShardSelection(Layout::Replicated(type.shape), {});
  REGATTA_RETURN_IF_ERROR(reader.Read("w", "velocity", type, all).status());
  return reader.Read("w", "", type, all);
}

void ExpectShards(const std::string& folder, const Tensor& whole,
                  const Split& split) {
  const ProcessMesh mesh = ProcessMesh::Parse(split.mesh).value();
  const Layout layout = ParseLayout(split.layout, whole.shape(), mesh).value();
  ASSERT_OK_AND_ASSIGN(CheckpointReader reader, CheckpointReader::Open(folder));
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const Selection selection =
        ShardSelection(layout, mesh.CoordinatesAt(position));
    ASSERT_OK_AND_ASSIGN(const Tensor shard,
                         reader.Read("w", "velocity", whole.type(), selection));
    EXPECT_TRUE(shard == Select(whole, selection))
        << split.mesh << " " << split.layout << " at " << position;
  }
}

int64_t ShardBytes(const std::string& folder) {
  int64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename() != "manifest") bytes += entry.file_size();
  }
  return bytes;
}

TEST(CheckpointTest, EverySplitReadsEveryOtherAndEachElementIsStoredOnce) {
  const struct {
    Shape shape;
    std::vector<Split> splits;
  } cases[] = {
      // Six elements on four ranks, where the last layout leaves one empty.
      {{6}, {{"4", "[x]"}, {"1", "[_]"}, {"4", "[(3:x,2)]"}}},
      // A fused weight of two parts, each split by itself.
      {{3, 32},
       {{"8", "[_,(2,16:x)]"},
        {"1", "[_,_]"},
        {"2", "[_,(2,16:x)]"},
        {"4", "[_,(2,16:x)]"},
        {"4", "[_,x]"}}},
      {{5, 12},
       {{"2x3", "[x,y]"},
        {"2x3", "[y*x,_]"},
        {"2x2", "[_,(3,4:y)]"},
        {"4", "[x/2,x%2]"},
        {"5", "[_,(2,6:x)]"},
        {"3", "[_,_]"}}},
      {{}, {{"1", "[]"}, {"2", "[]"}}},
      {{0, 3}, {{"2", "[x,_]"}, {"2", "[_,x]"}}},
  };
  for (const auto& [shape, splits] : cases) {
    const Tensor whole = Counting(shape);
    for (const Split& written : splits) {
      SCOPED_TRACE(absl::StrCat(written.mesh, " ", written.layout));
      const std::string folder = MakeTestFolder();
      ASSERT_OK(Write(folder, whole, written));
      EXPECT_EQ(ShardBytes(folder), 2 * whole.byte_size());
      for (const Split& read : splits) ExpectShards(folder, whole, read);
    }
  }
}

TEST(CheckpointTest, ReplicasShareTheWritingAndReadersTouchOnlyTheirPieces) {
  const std::string folder = MakeTestFolder();
  const Tensor whole = Counting({4});
  ASSERT_OK(Write(folder, whole, {"2x2", "[x]"}));
  for (const int rank : {0, 1, 2, 3}) {
    EXPECT_EQ(fs::file_size(absl::StrCat(folder, "/rank-", rank)), 8);
  }
  fs::remove(folder + "/rank-2");
  ASSERT_OK_AND_ASSIGN(CheckpointReader reader, CheckpointReader::Open(folder));
  EXPECT_EQ(reader.manifest().run.steps, 7);
  EXPECT_EQ(reader.manifest().run.rows, 56);
  EXPECT_EQ(reader.manifest().run.settings.at("seed"), "3");
  EXPECT_OK(reader.Read("w", "", whole.type(), {{{0, 2}}}).status());
  EXPECT_TRUE(
      FailsWith(reader.Read("w", "", whole.type(), {{{1, 3}}}), "rank-2"));
  EXPECT_TRUE(FailsWith(reader.Read("v", "", whole.type(), {{}}), "lacks 'v'"));
  EXPECT_TRUE(FailsWith(reader.Read("w", "", {DataType::kFloat32, {5}}, {{}}),
                        "not float32[5]"));
}

TEST(CheckpointTest, KeepsInfinitiesThatCheckFiniteWouldName) {
  const std::string folder = MakeTestFolder();
  const Tensor whole =
      Tensor::FromDoubles({DataType::kFloat32, {2}}, {1, INFINITY});
  ASSERT_OK(Write(folder, whole, {"2", "[x]"}));
  EXPECT_TRUE(ReadWhole(folder, whole.type()).value() == whole);
  EXPECT_TRUE(FailsWith(CheckFinite(whole, "'w'"), "'w' is not finite"));
  EXPECT_OK(CheckFinite(Tensor::Full({DataType::kBFloat16, {2}}, 1e38), "x"));
  EXPECT_FALSE(
      CheckFinite(Tensor::Full({DataType::kBFloat16, {2}}, NAN), "x").ok());
}

TEST(CheckpointTest, NoticesAnyChangedByteAndAnyOtherLength) {
  const std::string folder = MakeTestFolder();
  const Tensor whole = Counting({2, 3});
  ASSERT_OK(Write(folder, whole, {"2", "[_,x]"}));
  for (const char* name : {"/manifest", "/rank-0", "/rank-1"}) {
    const std::string path = folder + name;
    const std::string good = ReadFile(path).value();
    std::vector<std::string> damaged = {"", good.substr(1), good + "x"};
    for (size_t i = 0; i < good.size(); ++i) damaged.emplace_back(good)[i] ^= 1;
    for (const std::string& bytes : damaged) {
      PutFile(path, bytes);
      const absl::Status status = ReadWhole(folder, whole.type()).status();
      EXPECT_TRUE(FailsWith(status, path + ": it is damaged"));
      EXPECT_TRUE(absl::IsInvalidArgument(status));
    }
    PutFile(path, good);
  }
  EXPECT_TRUE(ReadWhole(folder, whole.type()).value() == whole);
}

TEST(ManifestTest, RefusesPiecesThatDoNotTileTheTensor) {
  const auto parse = [](const std::vector<Runs>& parts, size_t pieces) {
    const StoredTensor tensor{"w",
                              "",
                              {DataType::kFloat32, {4}},
                              {parts},
                              std::vector<StoredPiece>(pieces)};
    return ParseManifest(EncodeManifest({.tensors = {tensor}})).status();
  };
  EXPECT_OK(parse({{{0, 1}, {3, 4}}, {{1, 3}}}, 2));
  EXPECT_TRUE(FailsWith(parse({{{0, 3}}}, 1), "each index once"));
  EXPECT_TRUE(FailsWith(parse({{{0, 5}}}, 1), "each index once"));
  EXPECT_TRUE(FailsWith(parse({{{0, 2}}, {{0, 2}}}, 2), "each index once"));
  EXPECT_TRUE(FailsWith(parse({{{2, 4}, {0, 2}}}, 1), "in order"));
  EXPECT_TRUE(FailsWith(parse({{{0, 4}}}, 2), "its 1 pieces"));
  EXPECT_TRUE(FailsWith(ParseManifest("regatta checkpoint 2 new\n"),
                        "its version is 2"));
}

TEST(ManifestTest, SurvivesDamageBehindARightChecksum) {
  const std::string folder = MakeTestFolder();
  const Tensor whole = Counting({5, 12});
  ASSERT_OK(Write(folder, whole, {"2x2", "[x,(3,4:y)]"}));
  const std::string bytes = ReadFile(folder + "/manifest").value();
  ExpectDamageIsSurvived(
      bytes.substr(bytes.find('\n') + 1), 2000, [&](const std::string& body) {
        REGATTA_ASSIGN_OR_RETURN(const Manifest manifest,
                                 ParseManifestBody(body));
        PutFile(folder + "/manifest", EncodeManifest(manifest));
        const absl::StatusOr<Tensor> read = ReadWhole(folder, whole.type());
        return absl::IsNotFound(read.status()) ? absl::OkStatus()
                                               : read.status();
      });
}

absl::Status WriteMarker(const std::string& checkpoint) {
  return WriteFile(checkpoint + "/marker", "");
}

std::set<std::string> Names(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder))
    names.insert(entry.path().filename());
  return names;
}

TEST(CheckpointFolderTest, KeepsTheNewestAndOnlyWholeOnes) {
  const std::string path = MakeTestFolder() + "/a/b";
  PutFile(path + "/step-00000009.incomplete-1/rank-0", "");
  PutFile(path + "/step-by-step.txt", "the user's");
  ASSERT_OK_AND_ASSIGN(auto folder, CheckpointFolder::Lock(path));
  for (const int steps : {1, 2, 10})
    ASSERT_OK(folder->Add(steps, 2, WriteMarker));
  const auto fail = [](const std::string& checkpoint) {
    EXPECT_OK(WriteMarker(checkpoint));
    return absl::InternalError("no space");
  };
  EXPECT_TRUE(FailsWith(folder->Add(11, 1, fail), "no space"));
  EXPECT_EQ(Names(path),
            std::set<std::string>({"lock", "step-00000002", "step-00000010",
                                   "step-by-step.txt"}));

  EXPECT_TRUE(FailsWith(CheckpointFolder::Lock(path), "another run"));
  folder = nullptr;
  ASSERT_OK_AND_ASSIGN(folder, CheckpointFolder::Lock(path));
  EXPECT_EQ(folder->steps(), std::vector<int64_t>({2, 10}));
  EXPECT_TRUE(
      FailsWith(CheckpointFolder::Lock(path + "/lock"), "Not a directory"));
}

}  // namespace
}  // namespace regatta
