#include "runtime/session/batches.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/npy.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "runtime/session/batch_reader.h"
#include "runtime/session/batch_shapes.h"

namespace regatta {
namespace {

using Rows = std::vector<int64_t>;

Rows Epoch(int64_t epoch, int64_t rows, const RowOrder& order) {
  Rows taken;
  for (int64_t i = 0; i < rows; ++i)
    taken.push_back(RowAfter(epoch * rows + i, rows, order));
  return taken;
}

TEST(RowOrderTest, EachEpochTakesEveryRowOnceInAnOrderOfItsOwn) {
  for (const int64_t rows : {1, 2, 3, 16, 17, 1000}) {
    Rows all(rows);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(Epoch(3, rows, {}), all);
    Rows shuffled = Epoch(3, rows, {true, 1});
    if (rows >= 16) {
      EXPECT_NE(shuffled, all);
      EXPECT_NE(shuffled, Epoch(4, rows, {true, 1}));
      EXPECT_NE(shuffled, Epoch(3, rows, {true, 2}));
    }
    std::ranges::sort(shuffled);
    EXPECT_EQ(shuffled, all);
  }
}

TEST(RowOrderTest, AnyRowIsAsLikelyToComeFirst) {
  Rows counts(5);
  for (int epoch = 0; epoch < 5000; ++epoch)
    ++counts[RowAfter(epoch * 5, 5, {true, 0})];
  // Four standard deviations.
  for (const int64_t count : counts) EXPECT_NEAR(count, 1000, 113);
}

std::vector<NamedTensor> Arrays(double last = 5) {
  return {{"x", Tensor::FromDoubles({DataType::kFloat64, {3, 2}},
                                    {0, 1, 2, 3, 4, last})},
          {"y", Tensor::FromInts({DataType::kInt32, {3}}, {7, 8, 9})}};
}

std::vector<ModelTensor> Inputs() {
  return {{"y", "y", {DataType::kInt64, {4}}},
          {"x", "x", {DataType::kFloat32, {4, 2}}}};
}

// Batches of 4 rows, for a model that takes Inputs.
absl::StatusOr<Batches> BatchesOf(const Dataset& data) {
  static const absl::NoDestructor<Model> kModel(Model{.inputs = Inputs()});
  REGATTA_ASSIGN_OR_RETURN(std::unique_ptr<BatchReader> reader,
                           OpenBatchReader(*kModel, "", data));
  REGATTA_RETURN_IF_ERROR(reader->Follow({Inputs()}));
  return Batches(std::move(reader), 4, {});
}

TEST(BatchesTest, AreTheSameFromMemoryAnArchiveAndAFolder) {
  const std::string folder = MakeTestFolder();
  ASSERT_OK(WriteNpz(folder + "/data.npz", Arrays()));
  for (const auto& [name, tensor] : Arrays())
    ASSERT_OK(WriteNpy(absl::StrCat(folder, "/", name, ".npy"), tensor));
  PutFile(folder + "/._x.npy", "not an array");
  const auto fingerprint = [](const Dataset& data) {
    return BatchesOf(data)->reader().Fingerprint().value();
  };
  for (const Dataset& data : {DatasetOf(Arrays()), OpenDataset(folder).value(),
                              OpenDataset(folder + "/data.npz").value()}) {
    ASSERT_OK_AND_ASSIGN(Batches batches, BatchesOf(data));
    // The second is the one that was read ahead.
    ASSERT_OK(batches.After(1).status());
    ASSERT_OK_AND_ASSIGN(const Batch batch, batches.After(5));
    batches.Wait();
    EXPECT_TRUE(batch.arrays[0].tensor ==
                Tensor::FromInts(Inputs()[0].type, {9, 7, 8, 9}));
    EXPECT_TRUE(
        batch.arrays[1].tensor ==
        Tensor::FromDoubles(Inputs()[1].type, {4, 5, 0, 1, 2, 3, 4, 5}));
    EXPECT_EQ(fingerprint(data), fingerprint(DatasetOf(Arrays())));
    EXPECT_NE(fingerprint(data), fingerprint(DatasetOf(Arrays(6))));
  }
}

TEST(BatchesTest, RowsOfNumpysOwnFilesAreThoseOfTheWholeArrays) {
  for (const char* name : {"stored.npz", "deflated.npz"}) {
    const std::string path = std::string("framework/io/testdata/") + name;
    ASSERT_OK_AND_ASSIGN(const Dataset data, OpenDataset(path));
    ASSERT_OK_AND_ASSIGN(const std::vector<NamedTensor> arrays, ReadNpz(path));
    for (const auto& [key, whole] : arrays) {
      const ArrayRows& array = data.arrays.at(key).value();
      EXPECT_EQ(array.type, whole.type()) << key;
      if (whole.rank() == 0 || whole.shape()[0] == 0) continue;
      const Rows rows = {whole.shape()[0] - 1, 0};
      EXPECT_TRUE(array.read(rows).value() == RowsOf(whole).read(rows).value())
          << key;
    }
  }
}

TEST(BatchesTest, ADamagedArchiveIsRefusedBeforeAnyRowIsUsed) {
  const std::string path = MakeTestFolder() + "/data.npz";
  ASSERT_OK(WriteNpz(
      path, {{"x", Tensor::Full({DataType::kFloat32, {100'000}}, 1)}}));
  std::string bytes = ReadFile(path).value();
  bytes[bytes.size() / 2] ^= 1;
  ASSERT_OK_AND_ASSIGN(const Dataset data, OpenDataset(PutFile(path, bytes)));
  EXPECT_TRUE(FailsWith(FindArray(data, "x"), "array 'x': it is damaged"));
}

TEST(BatchesTest, SayWhatIsWrongWithTheData) {
  const std::pair<TensorType, const char*> cases[] = {
      {{DataType::kFloat32, {2, 2}}, "'x' has 2 rows, but 'y' has 3"},
      {{DataType::kFloat32, {3, 3}}, "its shape must be ?x2"},
      {{DataType::kComplex64, {3, 2}}, "'x': its dtype is complex64"},
      {{DataType::kFloat32, {0, 2}}, "a row for each sample"},
      {{DataType::kFloat32, {}}, "a row for each sample"},
  };
  for (const auto& [type, message] : cases) {
    std::vector<NamedTensor> arrays = Arrays();
    arrays[0].tensor = Tensor(type);
    EXPECT_TRUE(FailsWith(BatchesOf(DatasetOf(arrays)), message));
  }
}

TEST(BatchShapesTest, ComeFromTheModelTheLossAndTheData) {
  const Dataset data = DatasetOf(Arrays());
  Model model;
  model.inputs = {{"x", "x", {DataType::kFloat32, {-1, -1}}}};
  EXPECT_EQ(BatchShapes(model, data, "", 0).value(),
            ops::InputShapes({{"x", {3, 2}}}));
  EXPECT_EQ(BatchShapes(model, data, "mse:out, y", 5).value(),
            ops::InputShapes({{"x", {5, 2}}, {"y", {5}}}));
  EXPECT_TRUE(FailsWith(BatchShapes(model, data, "mse:out,z", 5),
                        "no array 'z'; it has: x, y"));
  model.inputs[0].type.shape[0] = 8;
  EXPECT_EQ(BatchShapes(model, data, "", 0)->at("x"), Shape({8, 2}));
  EXPECT_TRUE(FailsWith(BatchShapes(model, data, "", 4), "must be 8, not 4"));
}

}  // namespace
}  // namespace regatta
