#include <cstring>
#include <filesystem>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "framework/io/file.h"
#include "framework/io/npy.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

std::string TestData(const std::string& name) {
  return "framework/io/testdata/" + name;
}

Tensor Ramp(DataType dtype, int64_t first = 0) {
  std::vector<int64_t> values(24);
  std::iota(values.begin(), values.end(), first);
  return Tensor::FromInts({dtype, {2, 3, 4}}, values);
}

// What make_testdata.py saves.
std::vector<NamedTensor> SavedArrays() {
  return {
      {"plain", Ramp(DataType::kFloat32)},
      {"fortran", Ramp(DataType::kInt64)},
      {"big_endian", Ramp(DataType::kFloat64)},
      {"both", Ramp(DataType::kInt32)},
      {"unsigned", Ramp(DataType::kInt64, 65000)},
      {"scalar", Tensor::Full({DataType::kFloat32, {}}, 2.5)},
      {"mask", Tensor::FromInts({DataType::kBool, {3}}, {1, 0, 1})},
      {"empty", Tensor({DataType::kFloat32, {0, 3}})},
      {"输入/x y", Tensor::FromInts({DataType::kUInt8, {1}}, {7})},
  };
}

void ExpectSavedArrays(const std::string& path) {
  ASSERT_OK_AND_ASSIGN(const auto arrays, ReadNpz(path));
  const std::vector<NamedTensor> expected = SavedArrays();
  ASSERT_EQ(arrays.size(), expected.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    EXPECT_EQ(arrays[i].name, expected[i].name);
    EXPECT_TRUE(arrays[i].tensor == expected[i].tensor) << arrays[i].name;
  }
}

std::string Npy(const std::string& descr, const std::string& shape,
                const std::string& data) {
  const std::string dict = "{'descr': " + descr +
                           ", 'fortran_order': False, 'shape': " + shape + "}";
  return std::string("\x93NUMPY\2\0", 8) + static_cast<char>(dict.size()) +
         std::string(3, '\0') + dict + data;
}

TEST(NpzTest, ReadsWhatNumpySaved) {
  ExpectSavedArrays(TestData("stored.npz"));
  ExpectSavedArrays(TestData("deflated.npz"));
}

TEST(NpzTest, ReadsWhatItWrote) {
  const std::string path = PutFile(MakeTestFolder() + "/out.npz", "stale");
  ASSERT_OK(WriteNpz(path, SavedArrays()));
  ExpectSavedArrays(path);
  EXPECT_TRUE(FailsWith(WriteNpz(path, {{"a", {}}, {"a", {}}}), "array 'a'"));
  ExpectSavedArrays(path);
  ASSERT_OK(WriteNpz(path, {}));
  EXPECT_TRUE(ReadNpz(path).value().empty());
  EXPECT_TRUE(FailsWith(WriteNpz(path + "x/y.npz", {}), "y.npz: No such"));
}

TEST(NpzTest, WritesThroughALink) {
  const std::string folder = MakeTestFolder();
  const std::string target = PutFile(folder + "/target", "stale");
  std::filesystem::create_symlink(target, folder + "/link");
  ASSERT_OK(WriteNpz(folder + "/link", SavedArrays()));
  ExpectSavedArrays(target);
}

TEST(NpzTest, AnyDamageToItsDirectoryIsBadInput) {
  const std::string path = MakeTestFolder() + "/in.npz";
  ASSERT_OK(WriteNpz(path, {{"a", {}}, {"b", {}}}));
  const std::string good = ReadFile(path).value();
  for (size_t at = good.find("PK\1\2"); at < good.size(); ++at) {
    for (const int bit : {1, 2, 128}) {
      std::string damaged = good;
      damaged[at] = static_cast<char>(damaged[at] ^ bit);
      const absl::Status status = ReadNpz(PutFile(path, damaged)).status();
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    }
  }
  // The end record counts one entry of the two. libzip's code for that is 5,
  // as EIO is.
  std::string miscounted = good;
  miscounted.replace(good.find("PK\5\6") + 8, 4, "\1\0\1\0", 4);
  const absl::Status status = ReadNpz(PutFile(path, miscounted)).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  EXPECT_TRUE(FailsWith(status, "count of entries is incorrect"));
}

TEST(NpzTest, RefusesBadFiles) {
  const std::string good = ReadFile(TestData("stored.npz")).value();
  std::string flipped = good;
  flipped[good.find("NUMPY") + 140] ^= 1;
  // The central directory's size of the first entry, once unpacked.
  std::string bomb = ReadFile(TestData("deflated.npz")).value();
  bomb.replace(bomb.find("PK\1\2") + 24, 4, "\xf0\xff\xff\x7f");
  const std::pair<std::string, std::string> cases[] = {
      {"", "in.npz: not a NumPy .npz: it is empty"},
      {good.substr(0, good.size() / 2), "truncated"},
      {flipped, "array 'plain': it is damaged (CRC error)"},
      {bomb, "would unpack to more than"},
      {ReadFile(TestData("plain.npy")).value(), "one NumPy array"},
      {ReadFile(TestData("objects.npz")).value(), "'things': it is an object"},
  };
  const std::string path = MakeTestFolder() + "/in.npz";
  EXPECT_TRUE(absl::IsNotFound(ReadNpz(path).status()));
  for (const auto& [bytes, cause] : cases) {
    EXPECT_TRUE(FailsWith(ReadNpz(PutFile(path, bytes)), cause));
  }
}

TEST(NpyTest, WritesTheBytesThatNumpyDoes) {
  const std::string path = MakeTestFolder() + "/out.npy";
  ASSERT_OK(WriteNpy(path, Ramp(DataType::kFloat32)));
  EXPECT_EQ(ReadFile(path).value(), ReadFile(TestData("plain.npy")).value());
  EXPECT_TRUE(ReadNpy(path).value() == Ramp(DataType::kFloat32));
  EXPECT_TRUE(FailsWith(WriteNpy(path, Tensor({DataType::kBFloat16, {0}})),
                        "bfloat16"));
}

TEST(NpyTest, MakesEveryNonZeroBoolTrue) {
  const std::string path =
      PutFile(MakeTestFolder() + "/in.npy", Npy("'|b1'", "(1L,)", "\7"));
  EXPECT_EQ(*ReadNpy(path).value().data<uint8_t>(), 1);
}

TEST(NpyTest, RefusesBadFiles) {
  const std::pair<std::string, std::string> cases[] = {
      {"\x93NUMPY", "in.npy: it is truncated"},
      {Npy("'<f4'", "(1000000, 1000000)", "data"), "truncated"},
      {Npy("'<f4'", "(9999999999, 9999999999)", ""), "limit"},
      {Npy("'<f4'", "(-1,)", ""), "negative"},
      {Npy("'<f4'", "()", "data and more"), "too long"},
      {Npy("'<f4'", "(two,)", ""), "malformed"},
      {Npy("'<U3'", "()", ""), "strings ('<U3'), not numbers"},
      {Npy("'<f16'", "()", ""), "'<f16' is not supported"},
      {Npy("[('a', '<f4')]", "()", ""), "structured"},
      {Npy("'<u8'", "()", std::string(8, '\xff')), "does not fit"},
  };
  const std::string path = MakeTestFolder() + "/in.npy";
  for (const auto& [bytes, cause] : cases) {
    EXPECT_TRUE(FailsWith(ReadNpy(PutFile(path, bytes)), cause));
  }
}

TEST(NumpyTest, SurvivesDamage) {
  const std::string path = MakeTestFolder() + "/in";
  ExpectDamageIsSurvived(ReadFile(TestData("plain.npy")).value(), 500,
                         [&](const std::string& bytes) {
                           return ReadNpy(PutFile(path, bytes)).status();
                         });
  for (const char* name : {"stored.npz", "deflated.npz"}) {
    ExpectDamageIsSurvived(ReadFile(TestData(name)).value(), 500,
                           [&](const std::string& bytes) {
                             return ReadNpz(PutFile(path, bytes)).status();
                           });
  }
}

}  // namespace
}  // namespace regatta
