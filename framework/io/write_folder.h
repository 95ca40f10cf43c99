#ifndef REGATTA_FRAMEWORK_IO_WRITE_FOLDER_H_
#define REGATTA_FRAMEWORK_IO_WRITE_FOLDER_H_

// Folders that appear whole or not at all. Each has a hidden list of its files,
// by which a later write knows that it replaces nothing else.

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/io/file_parts.h"

namespace regatta {

// Whether `path` is `folder` or lies in it, once links are followed. Neither
// need exist.
bool IsWithin(const std::string& path, const std::string& folder);

// Finds out all that would stop WriteFolder from writing `bytes` there, and
// makes the parent folder. `path` must be absent, empty, or just as WriteFolder
// left it.
absl::Status PrepareFolder(const std::string& path, int64_t bytes);

// The files' paths are relative to the folder. On failure, an older folder
// stays as it was. It removes what an earlier call left when it was killed.
absl::Status WriteFolder(const std::string& path,
                         absl::Span<const FileToWrite> files);

// Makes the names in a folder last through a power cut.
absl::Status SyncFolder(const std::string& folder);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_WRITE_FOLDER_H_
