#include "runtime/checkpoint/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_parts.h"
#include "framework/io/write_folder.h"
#include "runtime/checkpoint/files.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLock = "lock";
constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kIncomplete = ".incomplete-";

std::string NameOf(int64_t steps) {
  return absl::StrCat(kPrefix, absl::Dec(steps, absl::kZeroPad8));
}

std::optional<int64_t> StepsOf(const std::string& name) {
  int64_t steps = 0;
  if (absl::SimpleAtoi(absl::StripPrefix(name, kPrefix), &steps) &&
      name == NameOf(steps)) {
    return steps;
  }
  return std::nullopt;
}

// A run would start from step 0 inside one, and be removed with it.
absl::Status RefuseOneCheckpoint(const std::string& path) {
  fs::path given = fs::path(path).lexically_normal();
  if (!given.has_filename()) given = given.parent_path();
  const fs::path parent = given.has_parent_path() ? given.parent_path() : ".";
  std::error_code error;
  const bool has_manifest =
      ReadFileStart(ManifestPath(path), kManifestMagic.size()) ==
      kManifestMagic;
  // The run may have removed the one that is named.
  if (StepsOf(given.filename()) &&
      (has_manifest || fs::exists(parent / kLock, error))) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " names one checkpoint, but a run needs their folder: give '",
        parent.string(),
        "' to resume from its newest, or copy this one into a new folder and "
        "give that"));
  }
  if (!has_manifest) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      path,
      " is one checkpoint, but a run needs a folder of them: copy it into a "
      "new folder under its first name, such as ",
      NameOf(100), ", and give that folder"));
}

// The ranks of a killed run may go on writing for a moment, but not here.
std::string IncompletePath(const std::string& checkpoint) {
  return absl::StrCat(checkpoint, kIncomplete, getpid());
}

// What this leaves is removed by the next run.
void Discard(const std::string& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

absl::Status Rename(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return FileError(to, errno);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<CheckpointFolder>> CheckpointFolder::Lock(
    const std::string& path) {
  REGATTA_RETURN_IF_ERROR(RefuseOneCheckpoint(path));
  std::error_code error;
  const std::string absolute = fs::absolute(path, error);
  if (!error) fs::create_directories(absolute, error);
  if (error)
    return FileError(path, error.value() == EEXIST ? ENOTDIR : error.value());
  const std::string lock_path = absl::StrCat(absolute, "/", kLock);
  const int lock = open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock < 0) return FileError(lock_path, errno);
  std::unique_ptr<CheckpointFolder> folder(
      new CheckpointFolder(absolute, lock));
  if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError(lock_path, errno);
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": another run is keeping its checkpoints here"));
  }
  REGATTA_RETURN_IF_ERROR(folder->List());
  return folder;
}

CheckpointFolder::~CheckpointFolder() {
  // Closing would leave the lock to any child that has been forked meanwhile.
  flock(lock_, LOCK_UN);
  close(lock_);
}

std::string CheckpointFolder::PathOf(int64_t steps) const {
  return fs::path(path_) / NameOf(steps);
}

absl::Status CheckpointFolder::List() {
  std::error_code error;
  for (fs::directory_iterator entry(path_, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    const std::string stem = name.substr(0, name.find(kIncomplete));
    const std::optional<int64_t> steps = StepsOf(stem);
    if (!steps.has_value()) continue;
    if (stem == name) {
      steps_.push_back(*steps);
    } else {
      Discard(entry->path());
    }
  }
  std::ranges::sort(steps_);
  return error ? FileError(path_, error.value()) : absl::OkStatus();
}

absl::Status CheckpointFolder::Add(
    int64_t steps, int keep,
    absl::FunctionRef<absl::Status(const std::string&)> write) {
  const std::string incomplete = IncompletePath(PathOf(steps));
  if (mkdir(incomplete.c_str(), 0777) != 0) return FileError(incomplete, errno);
  const absl::Cleanup cleaner = [&] { Discard(incomplete); };
  REGATTA_RETURN_IF_ERROR(write(incomplete));
  REGATTA_RETURN_IF_ERROR(SyncFolder(incomplete));
  REGATTA_RETURN_IF_ERROR(Rename(incomplete, PathOf(steps)));
  steps_.push_back(steps);
  REGATTA_RETURN_IF_ERROR(SyncFolder(path_));
  while (keep > 0 && std::ssize(steps_) > keep) {
    REGATTA_RETURN_IF_ERROR(RemoveOldest());
  }
  return absl::OkStatus();
}

// It loses its name first, so that half of it is never taken for a checkpoint.
absl::Status CheckpointFolder::RemoveOldest() {
  const std::string path = PathOf(steps_.front());
  const std::string incomplete = IncompletePath(path);
  const absl::Status renamed = Rename(path, incomplete);
  // The user may have moved it away.
  if (!absl::IsNotFound(renamed)) REGATTA_RETURN_IF_ERROR(renamed);
  Discard(incomplete);
  steps_.erase(steps_.begin());
  return absl::OkStatus();
}

}  // namespace regatta
