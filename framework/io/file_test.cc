#include "framework/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "framework/io/file_parts.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

int CountFiles(const std::string& folder) {
  return static_cast<int>(std::distance(fs::directory_iterator(folder), {}));
}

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
  EXPECT_EQ(CountFiles(folder), 1);
}

FileToWrite WithContents(const std::string& path, const std::string& contents) {
  return {path, [contents](AppendBytes append) { return append(contents); }};
}

TEST(FileTest, AKillWhileWritingLeavesOnlyTheOldFiles) {
  const std::string folder = MakeTestFolder();
  const int unnamed = open(folder.c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (unnamed < 0) GTEST_SKIP() << "this file system has no unnamed files";
  close(unnamed);
  const std::string first = PutFile(folder + "/first", "old");
  const auto die = [](AppendBytes append) {
    append("half").IgnoreError();
    raise(SIGKILL);
    return absl::OkStatus();
  };
  EXPECT_EXIT(WriteFilesTogether(
                  {WithContents(first, "new"), {folder + "/second", die}})
                  .IgnoreError(),
              testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(ReadFile(first).value(), "old");
  EXPECT_EQ(CountFiles(folder), 1);
}

TEST(FileTest, ReplacesFilesTogetherOrNotAtAll) {
  const std::string folder = MakeTestFolder();
  const std::string last = PutFile(folder + "/last", "old");
  const std::string first = PutFile(folder + "/first", "old");
  EXPECT_TRUE(FailsWith(WriteFilesTogether({WithContents(first, "new"),
                                            WithContents("/dev/full", "new")}),
                        "No space left"));
  // This name is short enough for a file, but not for the file's temporary.
  EXPECT_TRUE(FailsWith(
      WriteFilesTogether(
          {WithContents(first, "new"),
           WithContents(folder + "/" + std::string(255, 'n'), "new")}),
      "too long"));
  EXPECT_EQ(ReadFile(first).value(), "old");
  EXPECT_EQ(CountFiles(folder), 2);

  PutFile(first + ".tmp123-0", "what a killed process left");
  const std::string users = PutFile(first + ".tmp-notes", "");
  ASSERT_OK(WriteFilesTogether(
      {WithContents(first, "new 1"), WithContents(last, "new 2")}));
  EXPECT_EQ(ReadFile(first).value(), "new 1");
  EXPECT_EQ(ReadFile(last).value(), "new 2");
  EXPECT_TRUE(fs::exists(users));
  EXPECT_EQ(CountFiles(folder), 3);
}

TEST(MappedFileTest, TellsWhenItsFileWasRewrittenAndSurvivesAShorterOne) {
  for (const size_t size : {0, 5000, 100'000, 200'000}) {
    const std::string path =
        PutFile(MakeTestFolder() + "/file", std::string(100'000, 'x'));
    fs::last_write_time(path, fs::file_time_type());
    ASSERT_OK_AND_ASSIGN(const auto mapped, MappedFile::Open(path));
    fs::rename(path, path + ".moved");
    EXPECT_OK(mapped->CheckUnchanged());
    std::ofstream(path + ".moved") << std::string(size, 'y');
    EXPECT_EQ(mapped->bytes().back(), size < 100'000 ? '\0' : 'y');
    EXPECT_TRUE(FailsWith(mapped->CheckUnchanged(), "file: it was rewritten"));
  }
}

TEST(MappedFileTest, WatchesMoreFilesThanCanBeOpen) {
  const std::string path = PutFile(MakeTestFolder() + "/file", "old");
  rlimit usual = {};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit few = {64, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  std::vector<std::shared_ptr<const MappedFile>> files(100);
  for (auto& file : files) file = MappedFile::Open(path).value();
  setrlimit(RLIMIT_NOFILE, &usual);

  std::ofstream(path, std::ios::app) << " and new";
  for (const auto& file : files) EXPECT_FALSE(file->CheckUnchanged().ok());
}

TEST(MappedFileTest, KeepsItsContentsWhenAnotherFileTakesItsName) {
  const std::string path = PutFile(MakeTestFolder() + "/file", "old");
  ASSERT_OK_AND_ASSIGN(const auto mapped, MappedFile::Open(path));
  ASSERT_OK(WriteFile(path, "newer"));
  EXPECT_EQ(mapped->bytes(), "old");
  EXPECT_OK(mapped->CheckUnchanged());
  EXPECT_NE(MappedFile::Open(path).value()->version(), mapped->version());
}

TEST(MappedFileTest, LeavesOtherBusErrorsAlone) {
  const std::string path = PutFile(MakeTestFolder() + "/file", "x");
  ASSERT_OK_AND_ASSIGN(const auto mapped, MappedFile::Open(path));
  const auto read_past_the_end = [&] {
    const int file = open(path.c_str(), O_RDONLY);
    const void* page =
        mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file, getpagesize());
    return *static_cast<const volatile char*>(page);
  };
  EXPECT_DEATH(read_past_the_end(), "");
  EXPECT_DEATH(raise(SIGBUS), "");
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
