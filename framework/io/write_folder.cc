#include "framework/io/write_folder.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <set>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "framework/base/format.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

constexpr char kListName[] = ".regatta-export";
constexpr std::string_view kIncomplete = ".incomplete-";

// Absolute, with no links and no slash at the end.
fs::path Resolved(const std::string& path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) resolved = fs::absolute(path, error).lexically_normal();
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

template <typename... Parts>
absl::Status RefuseFolder(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckHoldsOnlyListed(const std::string& path,
                                  const fs::path& folder) {
  const std::string list = ReadFile(folder / kListName).value_or("");
  std::set<fs::path> listed = {kListName};
  for (const std::string_view name : absl::StrSplit(list, '\n')) {
    listed.insert({name, fs::path(name).parent_path()});
  }
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    const fs::path name = entry->path().lexically_relative(folder);
    std::error_code ignored;
    if (listed.contains(name) && !entry->is_symlink(ignored)) continue;
    return RefuseFolder(path, " holds '", name.string(),
                        "', which no export wrote; name a new or empty folder");
  }
  return error ? FileError(path, error.value()) : absl::OkStatus();
}

absl::Status CheckReplaceable(const std::string& path, const fs::path& folder) {
  struct stat own = {};
  if (lstat(folder.c_str(), &own) != 0) {
    return errno == ENOENT ? absl::OkStatus() : FileError(path, errno);
  }
  if (!S_ISDIR(own.st_mode)) return FileError(path, ENOTDIR);
  REGATTA_RETURN_IF_ERROR(CheckHoldsOnlyListed(path, folder));
  // Renaming would not ask this of a folder that its owner has protected.
  if (access(folder.c_str(), W_OK) != 0) return FileError(path, errno);
  struct stat parent = {};
  if (stat(folder.parent_path().c_str(), &parent) != 0) {
    return FileError(path, errno);
  }
  if (parent.st_dev != own.st_dev || IsWithin(".", folder)) {
    return RefuseFolder(
        path, " is ",
        parent.st_dev != own.st_dev ? "a mount point" : "the current folder",
        ", which cannot be replaced; name a folder inside it");
  }
  return absl::OkStatus();
}

std::string NameBeside(const fs::path& folder, std::string_view kind) {
  static std::atomic<int> counter = 0;
  return absl::StrCat(folder.string(), kind, getpid(), "-", counter++);
}

// A descriptor that holds the folder's lock, or -1.
int LockFolder(const fs::path& folder) {
  const int file =
      open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (file < 0 || flock(file, LOCK_EX | LOCK_NB) == 0) return file;
  close(file);
  return -1;
}

// A writer that is alive holds its lock.
void RemoveAbandoned(const fs::path& folder) {
  const std::string prefix = absl::StrCat(folder.string(), kIncomplete);
  std::error_code error;
  for (fs::directory_iterator entry(folder.parent_path(), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string& name = entry->path().native();
    if (!name.starts_with(prefix) ||
        name.find_first_not_of("0123456789-", prefix.size()) !=
            std::string::npos) {
      continue;
    }
    if (const int lock = LockFolder(name); lock >= 0) {
      std::error_code ignored;
      fs::remove_all(name, ignored);
      close(lock);
    }
  }
}

absl::Status Fill(const fs::path& folder, absl::Span<const FileToWrite> files) {
  std::set<fs::path> folders = {folder};
  std::string list;
  for (const auto& [name, produce] : files) {
    const fs::path path = folder / name;
    if (folders.insert(path.parent_path()).second &&
        mkdir(path.parent_path().c_str(), 0777) != 0) {
      return FileError(path.parent_path(), errno);
    }
    REGATTA_RETURN_IF_ERROR(WriteFileInParts(path, produce));
    absl::StrAppend(&list, name, "\n");
  }
  REGATTA_RETURN_IF_ERROR(WriteFile(folder / kListName, list));
  for (const fs::path& each : folders) {
    REGATTA_RETURN_IF_ERROR(SyncFolder(each));
  }
  return absl::OkStatus();
}

// Gives `fresh` the name `folder`. The old folder then has the name `fresh`.
absl::Status Install(const std::string& path, const std::string& fresh,
                     const fs::path& folder) {
  REGATTA_RETURN_IF_ERROR(CheckReplaceable(path, folder));
  if (struct stat old = {}; stat(folder.c_str(), &old) == 0) {
    chmod(fresh.c_str(), old.st_mode & 07777);
  }
  if (rename(fresh.c_str(), folder.c_str()) == 0) return absl::OkStatus();
  if (errno != ENOTEMPTY && errno != EEXIST) return FileError(path, errno);
  if (syscall(SYS_renameat2, AT_FDCWD, fresh.c_str(), AT_FDCWD, folder.c_str(),
              RENAME_EXCHANGE) == 0) {
    return absl::OkStatus();
  }
  // Some file systems, such as NFS, cannot exchange names.
  const std::string old = NameBeside(folder, ".old-");
  if (rename(folder.c_str(), old.c_str()) != 0) return FileError(path, errno);
  if (rename(fresh.c_str(), folder.c_str()) != 0) {
    const int error = errno;
    rename(old.c_str(), folder.c_str());
    return FileError(path, error);
  }
  rename(old.c_str(), fresh.c_str());
  return absl::OkStatus();
}

}  // namespace

bool IsWithin(const std::string& path, const std::string& folder) {
  const fs::path inner = Resolved(path);
  const fs::path outer = Resolved(folder);
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

absl::Status PrepareFolder(const std::string& path, int64_t bytes) {
  const fs::path folder = Resolved(path);
  REGATTA_RETURN_IF_ERROR(CheckReplaceable(path, folder));
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) {
    return FileError(path, error.value() == EEXIST ? ENOTDIR : error.value());
  }
  RemoveAbandoned(folder);
  const std::string trial = NameBeside(folder, kIncomplete);
  if (mkdir(trial.c_str(), 0777) != 0) return FileError(path, errno);
  rmdir(trial.c_str());
  const fs::space_info space = fs::space(folder.parent_path(), error);
  // Some network file systems report no sizes.
  if (error || space.capacity == 0 ||
      space.available >= static_cast<uintmax_t>(bytes)) {
    return absl::OkStatus();
  }
  return RefuseFolder(path, " needs ", FormatBytes(bytes),
                      ", but its disk has ",
                      FormatBytes(static_cast<int64_t>(space.available)));
}

absl::Status WriteFolder(const std::string& path,
                         absl::Span<const FileToWrite> files) {
  const fs::path folder = Resolved(path);
  RemoveAbandoned(folder);
  const std::string fresh = NameBeside(folder, kIncomplete);
  if (mkdir(fresh.c_str(), 0777) != 0) return FileError(path, errno);
  const int lock = LockFolder(fresh);
  const absl::Cleanup cleaner = [&] {
    std::error_code ignored;
    fs::remove_all(fresh, ignored);
    if (lock >= 0) close(lock);
  };
  REGATTA_RETURN_IF_ERROR(Fill(fresh, files));
  absl::Status status = Install(path, fresh, folder);
  if (status.ok()) return SyncFolder(folder.parent_path());
  // The files may be all that is left of a long run.
  const std::string kept = NameBeside(folder, ".new-");
  if (rename(fresh.c_str(), kept.c_str()) != 0) return status;
  return absl::Status(status.code(), absl::StrCat(status.message(),
                                                  ". The files are in ", kept));
}

absl::Status SyncFolder(const std::string& folder) {
  const int file = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (file < 0) return FileError(folder, errno);
  const absl::Cleanup closer = [file] { close(file); };
  if (fsync(file) != 0 && errno != EINVAL) return FileError(folder, errno);
  return absl::OkStatus();
}

}  // namespace regatta
