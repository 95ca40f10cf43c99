// The functions of file.h and file_parts.h that write.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <ranges>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_parts.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

using Produce = absl::FunctionRef<absl::Status(AppendBytes)>;

constexpr std::string_view kTemporary = ".tmp";

std::string TemporaryName(const std::string& target) {
  static std::atomic<int> counter = 0;
  return absl::StrCat(target, kTemporary, getpid(), "-", counter++);
}

bool IsTemporaryName(std::string_view name, std::string_view target) {
  if (!absl::ConsumePrefix(&name, absl::StrCat(target, kTemporary))) {
    return false;
  }
  const std::vector<std::string_view> numbers = absl::StrSplit(name, '-');
  return numbers.size() == 2 &&
         std::ranges::all_of(numbers, [](std::string_view digits) {
           return !digits.empty() &&
                  std::ranges::all_of(digits, absl::ascii_isdigit);
         });
}

fs::path FolderOf(const std::string& file) {
  const fs::path folder = fs::path(file).parent_path();
  return folder.empty() ? "." : folder;
}

// A file's next contents. Where the file system allows, they have no name until
// they are complete, so a process that is killed leaves nothing.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : path_(path), target_(path) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (file_ >= 0) close(file_);
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  // For what the path leads to, with its mode.
  absl::Status Open() {
    struct stat status = {};
    if (stat(path_.c_str(), &status) != 0) return Create(0666);
    if (!S_ISREG(status.st_mode)) {
      // A pipe or device is written to; renaming would destroy it.
      in_place_ = true;
      file_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
      return Check(file_ >= 0);
    }
    char target[PATH_MAX];
    REGATTA_RETURN_IF_ERROR(Check(realpath(path_.c_str(), target) != nullptr));
    target_ = target;
    return Create(status.st_mode & 0777);
  }

  absl::Status Create(mode_t mode) {
    file_ =
        open(FolderOf(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (file_ >= 0 && access(ProcPath().c_str(), F_OK) == 0) {
      return absl::OkStatus();
    }
    if (file_ >= 0) close(file_);
    return TakeName([&](const char* name) {
      file_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
      return file_ >= 0;
    });
  }

  absl::Status Fill(Produce produce) {
    REGATTA_RETURN_IF_ERROR(produce(
        [&](std::string_view bytes) { return WriteAll(file_, bytes, path_); }));
    // A pipe or device cannot be synced, and need not be.
    return Check(fsync(file_) == 0 || errno == EINVAL);
  }

  // Only a file with a name can be renamed over another.
  absl::Status Link() {
    if (in_place_ || !temporary_.empty()) return absl::OkStatus();
    return TakeName([&](const char* name) {
      return linkat(AT_FDCWD, ProcPath().c_str(), AT_FDCWD, name,
                    AT_SYMLINK_FOLLOW) == 0;
    });
  }

  absl::Status Install() {
    if (in_place_) return absl::OkStatus();
    REGATTA_RETURN_IF_ERROR(Link());
    REGATTA_RETURN_IF_ERROR(
        Check(rename(temporary_.c_str(), target_.c_str()) == 0));
    temporary_.clear();
    installed_ = true;
    return absl::OkStatus();
  }

  absl::Status MoveOldAside() {
    if (in_place_) return absl::OkStatus();
    std::string name = TemporaryName(target_);
    if (rename(target_.c_str(), name.c_str()) != 0) {
      return Check(errno == ENOENT);
    }
    old_ = std::move(name);
    return absl::OkStatus();
  }

  // Undoes MoveOldAside and Install.
  absl::Status Restore() {
    if (old_.empty()) return Check(!installed_ || unlink(target_.c_str()) == 0);
    return Check(rename(old_.c_str(), target_.c_str()) == 0);
  }

  // The old file, and whatever a process that was killed left.
  void RemoveTemporaries() const {
    const std::string name = fs::path(target_).filename();
    std::error_code error;
    for (fs::directory_iterator entry(FolderOf(target_), error), end;
         !error && entry != end; entry.increment(error)) {
      if (IsTemporaryName(entry->path().filename().native(), name)) {
        unlink(entry->path().c_str());
      }
    }
  }

 private:
  absl::Status Check(bool succeeded) const {
    return succeeded ? absl::OkStatus() : FileError(path_, errno);
  }

  std::string ProcPath() const { return absl::StrCat("/proc/self/fd/", file_); }

  absl::Status TakeName(absl::FunctionRef<bool(const char*)> make) {
    while (true) {
      std::string name = TemporaryName(target_);
      if (make(name.c_str())) {
        temporary_ = std::move(name);
        return absl::OkStatus();
      }
      REGATTA_RETURN_IF_ERROR(Check(errno == EEXIST));
    }
  }

  const std::string path_;  // For errors.
  std::string target_;
  std::string temporary_;
  std::string old_;
  int file_ = -1;
  bool in_place_ = false;
  bool installed_ = false;
};

// The last file is the first to go and the last to come.
absl::Status InstallAll(std::deque<Replacement>& files) {
  if (files.size() == 1) return files[0].Install();
  for (Replacement& file : files) REGATTA_RETURN_IF_ERROR(file.Link());
  for (Replacement& file : std::views::reverse(files)) {
    REGATTA_RETURN_IF_ERROR(file.MoveOldAside());
  }
  for (Replacement& file : files) REGATTA_RETURN_IF_ERROR(file.Install());
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteAll(int file, std::string_view bytes,
                      const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return FileError(path, errno);
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status WriteFile(const std::string& path, std::string_view contents) {
  return WriteFilePieces(path, {contents});
}

absl::Status WriteFilePieces(const std::string& path,
                             absl::Span<const std::string_view> pieces) {
  return WriteFileInParts(path, [&](AppendBytes append) {
    for (const std::string_view piece : pieces) {
      REGATTA_RETURN_IF_ERROR(append(piece));
    }
    return absl::OkStatus();
  });
}

absl::Status WriteFileInParts(const std::string& path, Produce produce) {
  Replacement file(path);
  REGATTA_RETURN_IF_ERROR(file.Open());
  REGATTA_RETURN_IF_ERROR(file.Fill(produce));
  return file.Install();
}

absl::Status WritePrivateFile(const std::string& path,
                              std::string_view contents) {
  Replacement file(path);
  REGATTA_RETURN_IF_ERROR(file.Create(0600));
  REGATTA_RETURN_IF_ERROR(
      file.Fill([&](AppendBytes append) { return append(contents); }));
  return file.Install();
}

absl::Status WriteFilesTogether(absl::Span<const FileToWrite> wanted) {
  std::deque<Replacement> files;
  for (const auto& [path, produce] : wanted) {
    REGATTA_RETURN_IF_ERROR(files.emplace_back(path).Open());
    REGATTA_RETURN_IF_ERROR(files.back().Fill(produce));
  }
  const absl::Status status = InstallAll(files);
  for (Replacement& file : files) {
    if (status.ok()) {
      file.RemoveTemporaries();
    } else if (!file.Restore().ok()) {
      break;  // The last file must not come back to the wrong others.
    }
  }
  return status;
}

}  // namespace regatta
