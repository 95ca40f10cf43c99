#ifndef REGATTA_FRAMEWORK_IO_FILE_H_
#define REGATTA_FRAMEWORK_IO_FILE_H_

// Files as bytes. Errors name the file: NotFound if it or its folder is
// missing, and InvalidArgument if it is a folder, too large or forbidden.

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace regatta {

// Reads to the end, so it also suits pipes and the files of /proc and /sys.
absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     int64_t max_bytes = int64_t{1} << 30);

// The first `count` bytes of a regular file, or as many as can be read.
std::string ReadFileStart(const std::string& path, size_t count);

// Replaces the file atomically: on failure, it keeps its old contents.
absl::Status WriteFile(const std::string& path, std::string_view contents);
// The same, for contents that are in several pieces.
absl::Status WriteFilePieces(const std::string& path,
                             absl::Span<const std::string_view> pieces);

// A regular file, mapped read-only. Pages are read when they are first touched.
// If the file is rewritten in place, bytes() may show the new contents, or
// zeros if it shrank: ask CheckUnchanged after reading.
class MappedFile {
 public:
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(
      const std::string& path,
      int64_t max_bytes = std::numeric_limits<int64_t>::max());

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  // Fails with FailedPrecondition if the file has been written to since Open.
  // Removing it, or renaming another file over it, does no harm.
  absl::Status CheckUnchanged() const;

  // Tells it from this machine's other files, and from its other contents.
  const std::string& version() const { return version_; }

  // Gives back the memory under part of a file's bytes(), which stays readable.
  static void Evict(std::string_view part);

 private:
  MappedFile() = default;

  std::string_view bytes_;
  std::string path_;
  std::string version_;
  int file_ = -1;  // Unless descriptors are scarce.
  std::atomic<bool> lost_ = false;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_FILE_H_
