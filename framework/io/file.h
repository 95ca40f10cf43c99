#ifndef REGATTA_FRAMEWORK_IO_FILE_H_
#define REGATTA_FRAMEWORK_IO_FILE_H_

// Files as bytes. Errors name the file: NotFound if it or its folder is
// missing, and InvalidArgument if it is a folder, too large or forbidden.

#include <cstdint>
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

// Replaces the file atomically: on failure, it keeps its old contents.
absl::Status WriteFile(const std::string& path, std::string_view contents);
// The same, for contents that are in several pieces.
absl::Status WriteFilePieces(const std::string& path,
                             absl::Span<const std::string_view> pieces);

// A regular file, mapped read-only. Pages are read when they are first touched.
class MappedFile {
 public:
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(
      const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  // Gives back the memory under part of a file's bytes(), which stays readable.
  static void Evict(std::string_view part);

 private:
  explicit MappedFile(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_FILE_H_
