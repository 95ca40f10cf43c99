#ifndef REGATTA_FRAMEWORK_IO_FILE_PARTS_H_
#define REGATTA_FRAMEWORK_IO_FILE_PARTS_H_

// Writing files that are never in memory all at once, or belong together.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

namespace regatta {

using AppendBytes = absl::FunctionRef<absl::Status(std::string_view)>;

// As WriteFile, with all that `produce` appends. If that fails, the file keeps
// its old contents.
absl::Status WriteFileInParts(
    const std::string& path,
    absl::FunctionRef<absl::Status(AppendBytes append)> produce);

struct FileToWrite {
  std::string path;
  std::function<absl::Status(AppendBytes append)> produce;
};

// Replaces all of the files, or on failure none. The last is absent while the
// others are replaced, so a reader that needs it never finds old with new, even
// after a crash. It removes what an earlier call left when it was killed.
absl::Status WriteFilesTogether(absl::Span<const FileToWrite> wanted);

// As WriteFile, but it follows no link, and only the owner may use the file.
absl::Status WritePrivateFile(const std::string& path,
                              std::string_view contents);

// To an open file. Errors name `path`.
absl::Status WriteAll(int file, std::string_view bytes,
                      const std::string& path);

// The error for a system call on `path` that set errno to `error`. A fault in
// the path is bad input; any other, such as a full disk, is not.
absl::Status FileError(const std::string& path, int error);

absl::Status TooLargeError(const std::string& path, int64_t max_bytes);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_FILE_PARTS_H_
