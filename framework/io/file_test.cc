#include "framework/io/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iterator>
#include <string>

#include "framework/base/testing.h"
#include "framework/io/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

TEST(FileTest, ReadsAndMapsWhatItWrote) {
  const std::string path = MakeTestFolder() + "/file";
  for (const std::string& contents :
       {std::string(200'000, 'x'), std::string()}) {
    ASSERT_OK(WriteFile(path, contents));
    EXPECT_EQ(ReadFile(path).value(), contents);
    ASSERT_OK_AND_ASSIGN(const auto mapped, MappedFile::Open(path));
    MappedFile::Evict(mapped->bytes().substr(contents.size() / 2));
    EXPECT_EQ(mapped->bytes(), contents);
  }
}

TEST(FileTest, NamesTheFileAndTheCause) {
  const std::string folder = MakeTestFolder();
  EXPECT_TRUE(absl::IsNotFound(ReadFile(folder + "/none").status()));
  EXPECT_TRUE(FailsWith(MappedFile::Open(folder + "/none"), "none: No such"));
  EXPECT_TRUE(FailsWith(WriteFile(folder + "/a/b", ""), "a/b: No such"));
  EXPECT_TRUE(FailsWith(ReadFile(folder), "Is a directory"));
  EXPECT_TRUE(FailsWith(MappedFile::Open(folder), "Is a directory"));
  EXPECT_TRUE(FailsWith(WriteFile(folder, ""), "Is a directory"));
  EXPECT_TRUE(FailsWith(ReadFile(PutFile(folder + "/f", "abc"), 2), "limit"));
}

TEST(FileTest, AFailedWriteLeavesOnlyTheOldFile) {
  const std::string folder = MakeTestFolder();
  const std::string path = PutFile(folder + "/file", "old");
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny = {4, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const absl::Status status = WriteFile(path, "more than four bytes");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(FailsWith(status, "too large"));
  EXPECT_EQ(ReadFile(path).value(), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST(FileTest, WritesThroughLinksAndPipes) {
  const std::string folder = MakeTestFolder();
  fs::create_symlink(PutFile(folder + "/target", "old"), folder + "/link");
  ASSERT_OK(WriteFile(folder + "/link", "new"));
  EXPECT_EQ(ReadFile(folder + "/target").value(), "new");

  const std::string pipe = folder + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_TRUE(FailsWith(MappedFile::Open(pipe), "not a regular file"));
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  ASSERT_OK(WriteFile(pipe, "abc"));
  char bytes[8];
  EXPECT_EQ(read(reader, bytes, sizeof(bytes)), 3);
  close(reader);
}

}  // namespace
}  // namespace regatta
