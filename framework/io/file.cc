#include "framework/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "framework/io/file_parts.h"

namespace regatta {

absl::Status FileError(const std::string& path, int error) {
  const std::string message =
      absl::StrCat(path, ": ", std::generic_category().message(error));
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return absl::NotFoundError(
          path.starts_with('~')
              ? message + "; the shell leaves a '~' after '=', so write $HOME"
              : message);
    case EACCES:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case EPERM:
    case EROFS:
      return absl::InvalidArgumentError(message);
    default:
      return absl::InternalError(message);
  }
}

absl::Status TooLargeError(const std::string& path, int64_t max_bytes) {
  return absl::InvalidArgumentError(absl::StrCat(
      path, ": it is larger than the limit of ", max_bytes, " bytes"));
}

absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     int64_t max_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError(path, errno);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat status = {};
  if (fstat(file, &status) != 0) return FileError(path, errno);

  std::string contents;
  char buffer[1 << 16];
  while (status.st_size <= max_bytes) {
    const ssize_t count = read(file, buffer, sizeof(buffer));
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) return FileError(path, errno);
    // Before appending, which may double the memory.
    if (count > max_bytes - std::ssize(contents)) break;
    if (count > 0) contents.append(buffer, count);
  }
  return TooLargeError(path, max_bytes);
}

std::string ReadFileStart(const std::string& path, size_t count) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return "";
  const absl::Cleanup closer = [file] { close(file); };
  std::string start(count, '\0');
  start.resize(std::max<ssize_t>(pread(file, start.data(), count, 0), 0));
  return start;
}

}  // namespace regatta
