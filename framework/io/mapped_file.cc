// MappedFile, of file.h.

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "framework/io/file.h"
#include "framework/io/file_parts.h"

namespace regatta {
namespace {

// Reading a mapping past the end of a file that has shrunk raises SIGBUS. This
// puts zeros in that mapping's place, and leaves other faults to their handler.
class BusErrorGuard {
 public:
  static BusErrorGuard& Get() {
    static absl::NoDestructor<BusErrorGuard> guard;
    return *guard;
  }

  BusErrorGuard() {
    struct sigaction action{};
    action.sa_sigaction = Handle;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_);
  }

  void Add(std::string_view bytes, std::atomic<bool>& lost) {
    const std::scoped_lock lock(mutex_);
    by_end_[bytes.data() + bytes.size()] = {bytes, &lost};
  }

  void Remove(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    by_end_.erase(bytes.data() + bytes.size());
  }

 private:
  struct Mapping {
    std::string_view bytes;
    std::atomic<bool>* lost;
  };

  static void Handle(int signal, siginfo_t* fault, void*) {
    const int error = errno;
    BusErrorGuard& guard = Get();
    if (fault->si_code != BUS_ADRERR ||
        !guard.Blank(static_cast<const char*>(fault->si_addr))) {
      sigaction(signal, &guard.previous_, nullptr);
      // A fault comes again by itself, unlike a signal that was sent.
      if (fault->si_code <= 0) raise(signal);
    }
    errno = error;
  }

  // A handler may take this lock, since no thread faults while it holds it.
  bool Blank(const char* address) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_end_.upper_bound(address);
    if (found == by_end_.end() || address < found->second.bytes.data()) {
      return false;
    }
    const auto& [bytes, lost] = found->second;
    *lost = true;
    return mmap(const_cast<char*>(bytes.data()), bytes.size(), PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }

  std::mutex mutex_;
  std::map<const char*, Mapping> by_end_;
  struct sigaction previous_{};
};

// Of `path`, or of `file` if that is open. It asks a network file system's
// server, since this machine's cache may be a minute old.
bool Inspect(int file, const std::string& path, struct statx& status) {
  return statx(file < 0 ? AT_FDCWD : file, file < 0 ? path.c_str() : "",
               AT_EMPTY_PATH | AT_STATX_FORCE_SYNC,
               STATX_TYPE | STATX_INO | STATX_SIZE | STATX_MTIME, &status) == 0;
}

std::string InodeOf(const struct statx& status) {
  return absl::StrCat(status.stx_dev_major, ":", status.stx_dev_minor, ":",
                      status.stx_ino);
}

// Not the time of the inode's change, which renaming and unlinking set too.
std::string VersionOf(const struct statx& status) {
  return absl::StrCat(InodeOf(status), " ", status.stx_size, " ",
                      status.stx_mtime.tv_sec, ":", status.stx_mtime.tv_nsec);
}

// A model may have a file for each of thousands of weights.
bool CanKeepOpen(int file) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<rlim_t>(file) < limit.rlim_cur / 4;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::Open(
    const std::string& path, int64_t max_bytes) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return FileError(path, errno);
  absl::Cleanup closer = [file] { close(file); };
  struct statx status{};
  if (!Inspect(file, path, status)) return FileError(path, errno);
  if (S_ISDIR(status.stx_mode)) return FileError(path, EISDIR);
  if (!S_ISREG(status.stx_mode)) {
    return absl::InvalidArgumentError(path + ": it is not a regular file");
  }
  if (std::cmp_greater(status.stx_size, max_bytes)) {
    return TooLargeError(path, max_bytes);
  }
  std::shared_ptr<MappedFile> mapped(new MappedFile());
  if (status.stx_size > 0) {
    const void* data =
        mmap(nullptr, status.stx_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) return FileError(path, errno);
    mapped->bytes_ = {static_cast<const char*>(data), status.stx_size};
    BusErrorGuard::Get().Add(mapped->bytes_, mapped->lost_);
  }
  std::error_code ignored;
  mapped->path_ = std::filesystem::absolute(path, ignored);
  mapped->version_ = VersionOf(status);
  if (CanKeepOpen(file)) {
    std::move(closer).Cancel();
    mapped->file_ = file;
  }
  return mapped;
}

MappedFile::~MappedFile() {
  if (file_ >= 0) close(file_);
  if (bytes_.empty()) return;
  BusErrorGuard::Get().Remove(bytes_);
  munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

absl::Status MappedFile::CheckUnchanged() const {
  struct statx status{};
  // Another file may have taken the name, which does this one no harm.
  if (Inspect(file_, path_, status) &&
      version_.starts_with(InodeOf(status) + " ") &&
      version_ != VersionOf(status)) {
    return absl::FailedPreconditionError(
        path_ + ": it was rewritten while it was in use");
  }
  if (!lost_) return absl::OkStatus();
  return absl::FailedPreconditionError(path_ + ": it can no longer be read");
}

void MappedFile::Evict(std::string_view part) {
  if (part.empty()) return;
  const size_t into_page =
      reinterpret_cast<uintptr_t>(part.data()) % getpagesize();
  madvise(const_cast<char*>(part.data()) - into_page, part.size() + into_page,
          MADV_DONTNEED);
}

}  // namespace regatta
